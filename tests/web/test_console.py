"""The console in Chromium. The tests share one deployment, on a Kafka and a Redis of its own that they may stop."""

import itertools
import re
import threading
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from stream_nb.local.servers import KafkaServer, RedisServer
from tests.deployment import Site, eventually
from tests.web.browser import chromium
from tests.web.served import served
from tests.web.tls_proxy import tls_proxy

expect.set_options(timeout=90_000)

TOKEN = "open-sesame"
SETTINGS = """
[sources]
appeal = 20
"console:*" = 10
user-report = 1
[models.default]
method = "multinomial"
policy = { review = { spam = 0.5 } }
[models.intent]
method = "multinomial"
"""
HOSTILE = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}

pytestmark = pytest.mark.xdist_group("console")  # these tests share a model, so they run in order in one process


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    with (
        chromium() as browser,
        KafkaServer(directory / "kafka") as kafka,
        RedisServer(directory / "redis") as redis,
        Site(kafka.address, redis.url, directory, SETTINGS, partitions=2) as site,
    ):
        site.start_worker()
        with served(site, STREAM_NB_TOKEN=TOKEN) as api, tls_proxy(api.server.port) as url:
            site.learn([{"text": "win a free prize", "label": "spam"}, {"text": "lunch at noon", "label": "ham"}])
            eventually(lambda: api.get("/readyz").is_success)
            site.url, site.browser, site.kafka, site.redis_server = url, browser, kafka, redis
            yield site


@pytest.fixture
def visit(live):
    """Signs in through the TLS proxy. Afterwards, no script has failed and nothing was asked of another server."""
    errors, urls = [], []

    def visit(name="ada", path="/", **device):
        context = stack.enter_context(live.browser.new_context(ignore_https_errors=True, **device))
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(live.url + path)
        page.fill("#token", TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#figures")).to_contain_text("to learn")
        page.fill("#name", name)
        page.keyboard.press("Enter")
        return page

    with ExitStack() as stack:
        yield visit
    assert not errors
    assert all(url.startswith(live.url) and TOKEN not in url for url in urls)


@contextmanager
def stream(site):
    """Ten documents a second, all for review."""

    def send():
        for number in itertools.count():
            site.send("unlabeled", [{"text": f"prize {number}"}])
            if stop.wait(0.1):
                return

    stop, sender = threading.Event(), threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def card(page, text):
    return page.locator("#feed .card", has=page.locator(".text", has_text=text))


def button(card, name):
    return card.get_by_role("button", name=name, exact=True)


def decision(card):
    return card.locator(".status .decision")


def count(site, name, model="default"):
    return site.documents(model).get(name, 0)


def layout(page):
    return page.eval_on_selector_all(
        "#feed .card", "all => all.map(card => card.getBoundingClientRect().top + scrollY)"
    )


def test_two_people_label_under_a_live_stream_one_by_touch(live, visit):
    live.predict([{"id": name, "text": f"prize {name}"} for name in ("one", "two", "three")])
    hams = count(live, "ham")
    ada, bo = visit("ada"), visit("bo", **PHONE)
    for page in (ada, bo):
        expect(page.locator("#waiting")).to_have_text("3 waiting")
    before = layout(ada), layout(bo)
    with stream(live):
        expect(bo.locator("#show-new")).to_contain_text("new")
        button(card(bo, "one"), "spam").tap()
        button(card(ada, "two"), "ham").dblclick()
        live.run("erase", "--id", "three", "--yes")
        for page in (ada, bo):
            expect(decision(card(page, "one"))).to_have_text("✓ spam by console:bo")
            expect(decision(card(page, "two"))).to_have_text("✓ ham by console:ada")
            expect(page.locator("body")).not_to_contain_text("prize three")
        assert (layout(ada), layout(bo)) == before
        bo.tap("#show-new")
        expect(card(bo, re.compile("one|two"))).to_have_count(0)
    assert sum(record.key == b"two" for record in live.records("labeled")) == 1
    ada.reload()
    expect(ada.locator("#waiting")).to_contain_text("waiting")
    ada.keyboard.press("u")
    expect(ada.locator("#toast")).to_contain_text("ham: taken back")
    eventually(lambda: count(live, "ham") == hams)


def test_a_card_tells_which_label_counts_on_its_version(live, visit):
    live.predict([{"id": "edited", "text": "first prize", "features": {"links": 1}}])
    live.predict([{"id": "edited", "text": "second prize"}])
    live.learn([{"id": "edited", "text": "second prize", "label": "ham", "source": "user-report"}])
    page = visit(path="/?view=all")
    first, second = card(page, "first prize"), card(page, "second prize")
    expect(decision(first)).to_have_text("another version is ham by user-report")
    button(first, "spam").click()
    expect(decision(first)).to_have_text("✓ spam by console:ada")
    expect(decision(second)).to_have_text("another version is spam by console:ada")
    live.learn([{"id": "edited", "text": "first prize", "label": "ham", "source": "appeal"}])
    expect(decision(first)).to_have_text("spam: overruled, ham by appeal counts")


def test_keys_keep_their_meaning_and_never_become_a_name(live, visit):
    live.predict([{"text": "a prize by key"}])
    page = visit(name="")
    expect(card(page, "by key")).to_be_visible()
    page.keyboard.type("j2j2")
    expect(page.locator("#toast")).to_contain_text("Enter your name")
    expect(page.locator("#name")).to_have_value("")
    page.fill("#name", "ada")
    live.learn([{"text": "idiot", "label": "abuse"}])
    expect(page.locator("#classes option[value=abuse]")).to_have_count(1)
    page.reload()
    expect(card(page, "by key").locator(".choices button")).to_have_text(["1ham", "2spam", "3abuse"])
    page.keyboard.type("j2")
    expect(decision(card(page, "by key"))).to_have_text("✓ spam by console:ada")
    page.keyboard.type("cfood\n")
    expect(decision(card(page, "by key"))).to_have_text("✓ food by console:ada")
    page.keyboard.press("u")
    expect(decision(card(page, "by key"))).to_have_text("✓ spam by console:ada")
    eventually(lambda: count(live, "food") == 0)  # a worker applies the undo a moment later


def test_near_copies_are_labeled_together_and_a_long_text_opens_at_its_marks(live, visit):
    wave = "you win a free prize if you send us your bank details before the end of this week"
    live.predict([{"text": "zzz " * 3000 + "prize zzz prize"}, *({"text": f"{wave} {n}"} for n in range(3))])
    spams, page = count(live, "spam"), visit()
    long = card(page, "zzz")
    expect(long.locator("mark")).to_have_text(["prize", "prize"])
    expect(long.locator("mark").first).to_be_in_viewport()
    card(page, wave).get_by_label("Label its 2 near-copies too").check()
    button(card(page, wave), "spam").click()
    eventually(lambda: page.wait_for_timeout(50) or count(live, "spam") == spams + 3)
    page.keyboard.press("u")
    eventually(lambda: page.wait_for_timeout(50) or count(live, "spam") == spams)


def test_hostile_text_stays_text(live, visit):
    classes = [HOSTILE, "__proto__", "constructor"]
    for _ in range(2):
        live.learn([{"text": f"{name} {HOSTILE}", "label": name, "source": HOSTILE} for name in classes])
    live.predict([{"id": HOSTILE, "text": HOSTILE, "author": HOSTILE, "features": {HOSTILE: HOSTILE}}])
    live.learn([HOSTILE.encode()])
    page = visit(path="/?view=all")
    expect(card(page, "onerror").locator(".text")).to_have_text(HOSTILE)
    page.get_by_role("link", name="Model").click()
    expect(page.locator("#confusion")).to_contain_text(HOSTILE)
    expect(page.locator("#top")).to_contain_text("__proto__")
    page.locator("#sources tr", has_text="onerror").get_by_text("Preview").click()
    expect(page.locator("#sources .preview")).to_contain_text("In default, it removes 6 labels")
    page.get_by_role("link", name="Dead letters").click()
    expect(page.locator("#dead-letters pre")).to_have_text(HOSTILE)
    assert page.locator("main img, main script").count() == 0
    assert page.title() == "stream-nb console"


def test_77_classes_fit_a_phone_and_a_suspect_is_corrected_in_place(live, visit):
    name = "a_long_class_name_{}".format
    live.learn([{"text": f"topic{n} word{n}", "labels": {"intent": name(n)}} for n in range(77) for _ in range(4)])
    live.learn([{"id": "slip", "text": "topic7 word7 again", "labels": {"intent": name(8)}}])
    live.predict([{"id": "slip", "text": "an unseen edit"}, {"text": "topic42 " + "x" * 300}], "intent")
    page = visit(path="/?model=intent", **PHONE)
    button(card(page, "topic42"), name(42)).tap()
    expect(decision(card(page, "topic42"))).to_contain_text("✓")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("link", name="Model").tap()
    expect(page.locator("#class-quality .share")).to_have_count(2 * 77)
    expect(page.locator("#top h3")).to_have_count(77)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    slip = page.locator("#suspects .card", has_text="again")
    button(slip, name(7)).tap()
    expect(decision(slip)).to_have_text(f"✓ {name(7)} by console:ada")
    assert count(live, name(7), "intent") == 5
    assert not any(live.json("counts", "unseen", "--model", "intent").values())


def test_the_api_page_describes_fields_and_sends_the_token(live, visit):
    page = visit()
    page.get_by_role("link", name="API").click()
    route = page.locator("section", has=page.get_by_role("heading", name="POST /v1/predict"))
    expect(route.locator("pre")).to_contain_text("Authorization: Bearer $STREAM_NB_TOKEN")
    expect(page.locator("#Receipt tr", has_text="timestamp")).to_contain_text(re.compile("required.*milliseconds"))


def test_a_model_switch_while_redis_is_away(live, visit):
    live.predict([{"text": "a prize in an outage"}])
    before, page = live.documents(), visit()
    page.fill("#try-text", "where is my parcel")
    expect(card(page, "outage")).to_be_visible()
    expect(page.locator("#tried .card")).to_be_visible()
    live.redis_server.kill()
    try:
        page.select_option("#model", "intent")
        page.keyboard.type("j1")
        assert page.locator("#feed .card").count() == 0
        expect(page.locator("#figures b")).to_have_text(["–"] * 4)
        expect(page.locator("#problem")).to_contain_text("Redis")
        expect(page.locator("#tried .model")).to_have_text("intent")
        page.locator("#tried").get_by_label("Class").fill("parcel")
        page.keyboard.press("Enter")
        expect(decision(page.locator("#tried"))).to_have_text("parcel: saved, not learned yet")
        page.get_by_role("link", name="Dead letters").click()
        expect(page.locator("#dead-letters")).not_to_be_empty()
        assert page.url.endswith("?model=intent#dead")
    finally:
        live.redis_server.start()
    assert (count(live, "parcel", "intent"), live.documents()) == (1, before)


def test_a_write_that_times_out_and_then_succeeds_counts_once(live, visit):
    live.predict([{"id": "queued", "text": "a prize in a queue"}])
    before, page = live.documents(), visit()
    page.fill("#try-text", "a slow write")
    tried = page.locator("#tried .card")
    expect(tried).to_be_visible()
    expect(card(page, "queue")).to_be_visible()
    live.kafka.pause()
    try:
        button(tried, "spam").click()
        button(card(page, "queue"), "ham").click()
        expect(decision(tried)).to_have_text("spam: not saved yet, trying again")
        page.mouse.wheel(0, 2000)
        expect(page.locator("#unsaved a")).to_be_in_viewport()
        page.reload()
        expect(page.locator("#unsaved")).to_contain_text(re.compile("2 labels not saved yet.*ham on queued"))
    finally:
        live.kafka.resume()
    page.get_by_role("link", name="My labels").click()
    expect(page.locator("#my-labels .decision")).to_have_text(["✓ ham by console:ada", "✓ spam by console:ada"])
    assert live.documents() == before | {"ham": before["ham"] + 1, "spam": before["spam"] + 1}
    page.keyboard.type("uu")
    expect(page.locator("#my-labels .decision")).to_have_text(["ham: taken back", "spam: taken back"])
    eventually(lambda: live.documents() == before)
