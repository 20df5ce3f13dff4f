"""The maths and the claim rules. Nothing here knows of Kafka, Redis or asyncio."""
