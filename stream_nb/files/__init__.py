"""The one reader of JSON Lines, CSV and TSV files."""
