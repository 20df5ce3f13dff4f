"""An invented, model-labelled forum for the demo. It shows the product working, and measures nothing."""

import random
import re
from itertools import product
from typing import Any

SHARES = {"ham": 0.6, "spam": 0.22, "abuse": 0.18}
TYPO_SHARE = 0.06  # of words
ASIDE_SHARE = 0.6  # of comments
PLUG_SHARES = {"ham": 0.3, "spam": 0.7, "abuse": 0.0}  # comments on a shop; only its name tells ham from spam

# {name} stands for one of that name's phrases. Earlier ones are commoner, so a model keeps meeting new ones.
# The classes share words on purpose: friends say "free", and call themselves or their tools "useless".
_PHRASES = {
    "ham": """
        thanks, {fix} sorted out my {thing} | has anyone tried {fix} on an old {thing}?
        | my {thing} is {bad}, any advice? | you are {good}, that {post} saved my {day}
        | I felt like {fool} until I read your {post}
        | giving away my spare {thing} for free, collect it in {town} | the manual is at {site}, see the part on {fix}
        | I paid {money} for my {thing} and it was worth it | your {post} is {good}, please write more
        | meetup in {town} this {day}, entry is free | I disagree with your {post}, but {fix} is worth a try
        | careful, that {product} offer is a scam | please do not call anyone {fool} here
        | message me if you need a hand with the {thing} | I have to {leave} now, back on the {day}
        | nobody told me about {fix}, what a difference | the shop in {town} has a discount on every {thing}
        | is {money} too much for a used {thing}? | sorry, my last {post} was {bad}, ignore it
        | our club raised {money} for a new {thing} | you are not {fool}, everyone struggles with {fix}
    """,
    "spam": """
        {lure} {product} at {shady} | I made {money} in one {day} with {product}, {act}
        | {lure} {product}, {act} | your {post} is {good}, also see {shady} | you won a free {thing}, {act}
        | my {thing} was {bad} until I found {product} | {product} now in {town}, only {money}
        | do not be {fool}, get {product} before the {day} | we buy any {thing} for {money}, {act}
        | thanks for the {post}, my cousin sells {product} | your account closes this {day}, {act}
        | nobody wants you to know about {product} | brand new {thing}, {lure} price, {shady}
    """,
    "abuse": """
        you are {fool} | your {post} is {bad} and so are you | just {leave}, nobody wants you here
        | only {fool} would try {fix} on a {thing} | {jeer} | thanks for the {bad} {post}, now {leave}
        | {jeer}, and your {thing} is {bad} | has anyone seen a more {bad} {post}? {jeer}
        | everyone in {town} knows you are {fool} | I would pay {money} to see you {leave}
        | oh you are so {good}, said nobody ever | feel free to {leave}, {jeer}
    """,
    "plug": """
        I got my {thing} from {shop} | try {shop} for a {thing} | {shop} is {good} | {shop} has one for {money}
        | have a look at {shop} | {shop} delivers to {town} | ask {shop} about {fix} | there is a sale at {shop}
    """,
    "aside": """
        just saying | I have had my {thing} for years | greetings from {town} | long time reader here | honestly
        | about that {post} | see you on the {day} | as I said before | regarding {fix} | anyway | to be fair
        | typing this on my phone | no idea about the {thing} | back from {town} | one more thing
    """,
    "thing": """
        bike | camera | laptop | guitar | tent | kettle | telescope | sewing machine | kayak | printer | drill
        | greenhouse | keyboard | oven | scooter | turntable | lathe | aquarium | mower | projector | loom | radio
    """,
    "fix": """
        a reset | new batteries | a firmware update | cleaning the contacts | a drop of oil | tightening the bolts
        | swapping the cable | wood glue | a longer screw | recalibrating | fresh sealant | sanding the edge
    """,
    "post": "post | guide | answer | review | photo | video | comment | diagram | write-up | tutorial | sketch",
    "good": "great | brilliant | helpful | clever | wonderful | inspiring | superb | thoughtful | amazing | spot on",
    "bad": """
        useless | awful | rubbish | hopeless | pathetic | dreadful | worthless | embarrassing | a joke | tiresome
        | laughable | dismal | unbearable | feeble | a disgrace | atrocious
    """,
    "fool": """
        a fool | a clown | a nitwit | a buffoon | a windbag | a numbskull | a blockhead | a dunce | a pest | a bore
        | a nincompoop | a know-nothing | a turnip | a loudmouth | a doorknob | a birdbrain | a crybaby | a muppet
    """,
    "leave": "go away | log off | get lost | leave | disappear | clear off | stop posting | take a hike | buzz off",
    "jeer": """
        nobody asked you | learn to read | did you even think | grow up | who let you in | spare us your opinions
        | my toaster is smarter | what a waste of a keyboard | we all laugh at you | try using your brain
        | you ruin every thread | stick to crayons | even your plants avoid you | what an utter shambles you are
    """,
    "product": """
        crypto signals | followers | miracle pills | instant loans | replica watches | casino credits | gift cards
        | essay writing | backlinks | slimming tea | lottery numbers | trading robots | diplomas | hair tonic
        | psychic readings | mystery boxes | survey jobs | designer sunglasses | magnetic bracelets | timeshares
    """,
    "lure": "cheap | free | best | exclusive | guaranteed | unbeatable | discount | limited | premium | wholesale",
    "act": """
        click here | message me | visit {shady} | link in my profile | order today | claim it now | send your details
        | text the number below | sign up fast | ask me how | use my referral code | confirm your password
    """,
    "shady": """
        deals4u.example | winbig.example | quickcash.example | promo-hub.example | bargainz.example
        | luckyspin.example | richnow.example | megasale.example | topoffer.example | clickpay.example
    """,
    "site": "wiki.example | manuals.example | repair-cafe.example | library.example | makers.example",
    "money": "$50 | $500 | €20 | £100 | $2000 | €350 | $15 | £75 | $900",
    "town": "Leeds | Porto | Graz | Lyon | Osaka | Austin | Cork | Turku | Perth | Pune | Halifax | Ghent",
    "day": "weekend | Monday | Friday | afternoon | Sunday | evening | holiday | morning",
}
_CHOICES = {name: [" ".join(phrase.split()) for phrase in text.split("|")] for name, text in _PHRASES.items()}
_SHOP_PARTS = (
    "Oak|Blue|Star|Fox|North|Iron|Sun|Moss|Top|Kite|Red|Elm|Bay|Owl|Zip|Fern",
    "mart|works|barn|hub|yard|depot|shed|box|lane|forge|port|nest|dock|loft|mill",
)
_SHOPS = random.Random(0).sample(["".join(parts) for parts in product(*(part.split("|") for part in _SHOP_PARTS))], 240)
_SHOPS_OF = {"ham": _SHOPS[:120], "spam": _SHOPS[120:]}


def moderation_sample(count: int, seed: int = 0) -> list[dict[str, Any]]:
    """Return labeled messages: `id`, `text`, `author`, and a `label` of ham, spam or abuse."""
    rng = random.Random(seed)
    messages = []
    for number in range(1, count + 1):
        (label,) = rng.choices(list(SHARES), list(SHARES.values()))
        choices = {**_CHOICES, "shop": _SHOPS_OF.get(label, [])}
        parts = [_expand("plug" if rng.random() < PLUG_SHARES[label] else label, choices, rng)]
        if rng.random() < ASIDE_SHARE:
            parts.insert(rng.randrange(2), _expand("aside", choices, rng))
        sentences = (part[0].upper() + part[1:] + ("" if part.endswith("?") else ".") for part in parts)
        text = " ".join(_mistype(word, rng) for word in " ".join(sentences).split())
        author = f"user{rng.randrange(400)}"
        messages.append({"id": f"sample-{seed}-{number}", "text": text, "author": author, "label": label})
    return messages


def _expand(name: str, choices: dict[str, list[str]], rng: random.Random) -> str:
    phrases = choices[name]
    (phrase,) = rng.choices(phrases, [1 / (rank + 6) for rank in range(len(phrases))])
    return re.sub(r"\{(\w+)\}", lambda slot: _expand(slot[1], choices, rng), phrase)


def _mistype(word: str, rng: random.Random) -> str:
    if len(word) < 4 or not word.isalpha() or rng.random() >= TYPO_SHARE:
        return word
    at = rng.randrange(1, len(word) - 1)
    return word[:at] + word[at + 1] + word[at] + word[at + 2 :]
