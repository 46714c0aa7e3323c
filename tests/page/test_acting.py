"""Looking up and evicting from the page, and the tokens that those need."""

from playwright.sync_api import expect

from .browser import click, give_tokens, look_up, overflow

HOSTILE = "<img src=x onerror=alert(1)>\"'&?#%/\\"


def test_a_lookup_shows_the_row_and_its_tier(start_small, visit):
    page = visit(start_small().url)
    answer = page.locator("#answer")
    look_up(page, "dim_city", 7)
    expect(answer).to_contain_text("Foundfrom the store")
    assert answer.locator("pre").text_content() == '{\n  "id": 7,\n  "name": "city 7"\n}'
    click(page, "Look up")
    expect(answer).to_contain_text("from memory")
    page.get_by_label("Skip the caches").check()
    click(page, "Look up")
    expect(answer).to_contain_text("from the store")

    click(page, "Add a condition")
    look_up(page, "dim_city", 7, "city 8")
    expect(answer).to_contain_text("No such row")
    look_up(page, "dim_city", "seven")
    expect(answer.locator(".problem")).to_contain_text("seven")
    page.get_by_label("Remove this condition").first.click()
    click(page, "Look up")
    expect(answer).to_contain_text('"id": 8')


def test_names_and_values_stay_text_with_every_digit(postgres, start_service, visit):
    table = f"dim_{HOSTILE}"
    quoted_table, quoted_column = ('"' + name.replace('"', '""') + '"' for name in (table, HOSTILE))
    postgres.execute(f"""
        CREATE TABLE {quoted_table} ({quoted_column} text PRIMARY KEY, big bigint, "1" numeric,
                                     price numeric(6, 2), doc json, long text);
        INSERT INTO {quoted_table}
        VALUES ($${HOSTILE} +北$$, 9007199254740993, 0.12345678901234567890123, 19.9,
                '{{"a:":[1e400,[],"],"]}}', repeat('w', 300))
    """)
    service = start_service(database=postgres.url)
    page = visit(service.url, viewport={"width": 320, "height": 600})
    expect(page.locator("#tables .name")).to_have_text([table])
    page.locator("#tables summary").click()
    expect(page.get_by_role("cell", name=HOSTILE).first).to_be_visible()

    look_up(page, table, f"{HOSTILE} +北")
    shown = page.locator("#answer pre").text_content()
    sent = service.lookup(table, **{HOSTILE: f"{HOSTILE} +北"}).text
    assert "".join(shown.split()) == "".join(sent.split())
    assert '9007199254740993,\n  "1": 0.12345678901234567890123,\n  "price": 19.90,' in shown
    assert overflow(page) == 0

    click(page, "This table")
    expect(page.get_by_role("dialog")).to_contain_text(table)
    click(page, "Evict the table")
    expect(page.locator("#evict-note")).to_have_text(f"Evicted {table}: 1 entry removed.")
    expect(page.locator("main img, dialog img")).to_have_count(0)


def test_evictions_reach_only_what_was_confirmed(start_small, sqlite, visit):
    sqlite.execute("CREATE TABLE dim_z (id INTEGER PRIMARY KEY); INSERT INTO dim_z VALUES (1), (2)")
    service = start_small()
    service.rows("dim_city", range(1, 5))
    service.rows("dim_z", [1, 2])
    page = visit(service.url)
    note = page.locator("#evict-note")

    page.get_by_label("Value").fill("1")
    click(page, "This lookup")
    expect(note).to_have_text("Evicted this lookup: 1 entry removed.")
    click(page, "Everything")
    click(page, "Cancel")
    click(page, "This table")
    click(page, "Evict the table")
    expect(note).to_have_text("Evicted dim_city: 3 entries removed.")
    click(page, "Everything")
    page.keyboard.press("Escape")
    assert service.tier("dim_z", id=1) == "memory"
    click(page, "Everything")
    click(page, "Evict everything")
    expect(note).to_have_text("Evicted everything: 2 entries removed.")
    assert service.tier("dim_z", id=1) == "store"


def test_tokens_are_asked_for_and_go_only_where_needed(start_small, visit):
    service = start_small(read_token="read-s3cret", admin_token="admin-s3cret")
    page = visit(service.url)
    requests = []
    page.on("request", lambda request: requests.append(request))  # noqa: PLW0108 (no built-ins)
    tables, note = page.locator("#tables"), page.locator("#evict-note")
    expect(page.locator("#overall")).to_have_text("Healthy")
    expect(tables).to_contain_text("This needs the read token.")
    assert "dim_city" not in page.content()

    click(tables, "Enter token")
    give_tokens(page, read="wrong-北")
    expect(tables).to_contain_text("The read token was not accepted.")
    click(tables, "Enter token")
    give_tokens(page, read="read-s3cret")
    look_up(page, "dim_city", 7)
    expect(page.locator("#answer")).to_contain_text("city 7")
    click(page, "This lookup")
    expect(note).to_contain_text("This needs the admin token.")
    click(note, "Enter token")
    give_tokens(page, admin="admin-s3cret")
    expect(note).to_be_hidden()
    click(page, "This lookup")
    expect(note).to_contain_text("1 entry removed")
    with page.expect_request("**/metrics"):
        page.clock.fast_forward(2000)

    sent = {
        (request.url.split("/")[3].partition("?")[0], request.headers["authorization"])
        for request in requests
        if "s3cret" in request.headers.get("authorization", "")
    }
    read, admin = "Bearer read-s3cret", "Bearer admin-s3cret"
    assert sent == {("tables", read), ("dim", read), ("admin", admin)}
    kept = page.evaluate("""JSON.stringify([localStorage, sessionStorage, document.cookie,
        [...document.querySelectorAll("input")].map((input) => input.value)])""")
    places = [kept, page.content(), page.url, service.log, *(request.url for request in requests)]
    assert not [place for place in places if "s3cret" in place]

    click(page, "Tokens")
    click(page, "Forget both")
    expect(tables).to_contain_text("This needs the read token.")
    assert "city" not in page.locator("main").text_content()
    click(page, "Tokens")
    give_tokens(page, admin="admin-s3cret")
    expect(tables).to_contain_text("dim_city")


def test_a_wrong_admin_token_is_explained(start_small, visit):
    page = visit(start_small(admin_token="secret").url)
    click(page, "Tokens")
    give_tokens(page, admin="wrong")
    click(page, "Everything")
    click(page, "Evict everything")
    expect(page.locator("#evict-note")).to_contain_text("The admin token was not accepted.")
