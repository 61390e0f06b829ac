"""An operator finds dead letters and redrives them: by mouse, by keyboard, and on a phone without scripts."""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

URL, TOKEN = sys.argv[1:]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 120_000
browser_errors = []


def log_in(browser, **options):
    page = browser.new_context(**options).new_page()
    page.set_default_timeout(TIMEOUT_MS)
    # What the content security policy blocks is reported here too.
    page.on("console", lambda message: message.type == "error" and browser_errors.append(message.text))
    page.on("pageerror", lambda error: browser_errors.append(str(error)))
    page.on("request", lambda request: request.url.startswith(URL) or browser_errors.append(request.url))
    page.goto(URL)
    page.get_by_label("token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("1 task needs attention")
    return page


def redrive_by_mouse(page):
    page.get_by_role("link", name="3 dead letters", exact=True).click()
    expect(page.locator("#causes")).to_contain_text("no such table: hits")
    page.get_by_role("link", name="2020-08-31 00:00:00 UTC").click()
    expect(page.locator("#resolved code")).to_have_text("insert into hits (at) values (1598832000)")
    expect(page.locator("#template mark")).to_have_text("{@date_timestamp}")
    page.get_by_role("button", name="Redrive").click()
    expect(page.locator(".notice")).to_have_text("Redrove 1 dead letter.")
    expect(page.locator("h1 .badge")).to_have_text("succeeded")
    expect(page.locator("#attempts .badge")).to_have_text(["dead", "redriven", "succeeded"])


def redrive_by_keyboard(page, second_page):
    page.keyboard.type("gd")
    expect(page.locator("h1")).to_have_text("2 dead letters")
    page.wait_for_load_state()
    page.keyboard.type("jjx")
    expect(page.get_by_label("fill@2020-08-31T02:00:00Z")).to_be_checked()
    page.get_by_role("button", name="Redrive selected").press("Enter")
    expect(page.locator("h1")).to_have_text("1 dead letter")

    # The second page refreshes itself and keeps its focus and input.
    expect(second_page.locator("nav .count")).to_have_text("1")
    expect(second_page.get_by_label("Filter tasks")).to_be_focused()
    expect(second_page.get_by_label("Filter tasks")).to_have_value("half typed")


def redrive_on_phone(page):
    run = "/runs/fill@2020-08-31T01:00:00Z"
    preview = "/backfills?task=fill&from=2020-08-31&to=2020-09-01"
    for path in ["/", "/tasks/fill", "/runs", run, preview, "/backfills/1", "/lineage", "/changes", "/dead-letters"]:
        page.goto(URL + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, f"{path} is wider than the phone"
    page.get_by_role("button", name="Redrive 1").click()
    expect(page.locator("h1")).to_have_text("0 dead letters")


with sync_playwright() as playwright:
    expect.set_options(timeout=TIMEOUT_MS)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS, timeout=TIMEOUT_MS)
    page, second_page = log_in(browser), log_in(browser, color_scheme="dark")
    second_page.keyboard.type("/half typed")
    redrive_by_mouse(page)
    redrive_by_keyboard(page, second_page)
    redrive_on_phone(log_in(browser, java_script_enabled=False, viewport={"width": 360, "height": 740}))
    assert not browser_errors, browser_errors
