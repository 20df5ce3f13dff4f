import pytest
from playwright.sync_api import expect

from tests.deployment import Site, eventually
from tests.web.browser import CHROMIUM, chromium
from tests.web.served import served

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
expect.set_options(timeout=30_000)

TOKEN = "open-sesame"
MODELS = '[models.default]\npolicy = { review = { spam = 0.5 } }\n[models.intent]\nmethod = "multinomial"\n'
HOSTILE = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def live(servers, tmp_path_factory):
    with Site(servers.brokers, servers.redis_url, tmp_path_factory.mktemp("console"), MODELS) as site:
        site.start_worker()
        with served(site, STREAM_NB_TOKEN=TOKEN) as api, chromium() as browser:
            eventually(lambda: api.get("/readyz").is_success)
            site.url, site.browser = str(api.base_url), browser
            yield site


@pytest.fixture
def page(live):
    """Signed in. Afterwards, no script has failed and nothing was asked of another server."""
    page, errors, urls = live.browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    page.goto(live.url)
    page.fill("#token", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#figures")).to_contain_text("Lag")
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(live.url) and TOKEN not in url for url in urls)


def card(page, text):
    return page.locator("#feed .card", has=page.locator(".text", has_text=text))


def type_class(card, name):
    card.get_by_label("Class").fill(name)
    card.get_by_label("Class").press("Enter")


def test_from_no_classes_to_a_changed_prediction_and_back(live, page):
    live.predict([{"text": "win a free prize"}, {"text": "lunch at noon"}])
    type_class(card(page, "prize"), "spam")
    expect(page.locator("#toast")).to_contain_text("your name")
    page.keyboard.type("ada")
    type_class(card(page, "prize"), "spam")
    type_class(card(page, "lunch"), "ham")
    eventually(lambda: live.documents() == {"ham": 1, "spam": 1})
    expect(card(page, "lunch").locator(".decision")).to_have_text("✓ ham by ada")

    verdict = page.locator("#tried .class")
    page.fill("#try-text", "lunch")
    expect(verdict).to_have_text("ham")
    expect(page.locator("#tried mark")).to_have_text("lunch")
    card(page, "lunch").focus()
    page.keyboard.press("c")
    page.keyboard.type("food\n")
    expect(verdict).to_have_text("food")
    page.keyboard.press("u")
    expect(verdict).to_have_text("ham")

    page.locator("#tried").get_by_role("button", name="spam").click()
    eventually(lambda: live.documents() == {"ham": 1, "spam": 2})
    page.click("#undo")
    eventually(lambda: live.documents() == {"ham": 1, "spam": 1})

    live.predict([{"text": "another free prize"}])
    page.locator("#actions").get_by_text("review").click()
    expect(card(page, "another").locator(".tag").first).to_have_text("review")
    page.keyboard.press("j")
    page.keyboard.press("2")
    eventually(lambda: live.documents() == {"ham": 1, "spam": 2})


def test_hostile_text_stays_text(live, page):
    classes = [HOSTILE, "__proto__", "constructor"]
    for _ in range(2):
        live.learn([{"text": f"{name} {HOSTILE}", "label": name, "source": HOSTILE} for name in classes])
    live.predict([{"id": HOSTILE, "text": HOSTILE, "author": HOSTILE, "features": {HOSTILE: HOSTILE}}])
    live.learn([HOSTILE.encode()])
    expect(card(page, "onerror").locator(".text")).to_have_text(HOSTILE)
    page.get_by_role("link", name="Model").click()
    expect(page.locator("#confusion")).to_contain_text(HOSTILE)
    expect(page.locator("#top")).to_contain_text("__proto__")
    page.get_by_role("link", name="Dead letters").click()
    expect(page.locator("#dead-letters pre")).to_have_text(HOSTILE)
    assert page.locator("main img, main script").count() == 0
    assert page.title() == "stream-nb console"


def test_77_classes_of_a_second_model_fit_a_phone(live, page):
    for _ in range(2):
        live.learn([{"text": f"topic{n}", "labels": {"intent": f"a_long_class_name_{n}"}} for n in range(77)])
    live.predict([{"text": "topic42 " + "x" * 300}], "intent")
    page.set_viewport_size({"width": 375, "height": 700})
    page.fill("#name", "ada")
    page.select_option("#model", "intent")
    expect(card(page, "topic42").get_by_role("button").first).to_contain_text("a_long_class_name_42")
    card(page, "topic42").get_by_role("button").first.click()
    eventually(lambda: live.documents("intent")["a_long_class_name_42"] == 3)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("link", name="Model").click()
    expect(page.locator("#confusion tr")).to_have_count(77)
    expect(page.locator("#top h3")).to_have_count(77)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_the_api_page_lists_the_routes(page):
    page.get_by_role("link", name="API").click()
    expect(page.get_by_role("heading", name="POST /v1/predict")).to_be_visible()
