// Adds live updates and keyboard shortcuts. Every page also works without this script.
"use strict";

const REFRESH_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 15000;
const REFRESHED_ELEMENT_IDS = ["sections", "clock", "content"];

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

// Returns the key that matches a node with its counterpart in a refreshed page. A form's key includes its action, so
// that a focused Pause button is replaced by Resume instead of silently turning into it.
function getNodeKey(node) {
  const key = `${node.nodeName} ${node.id ?? ""} ${node.dataset?.row ?? ""}`;
  return node.nodeName === "FORM" ? `${key} ${node.getAttribute("action")}` : key;
}

// Updates `current` in place to equal `updated`, which preserves focus, scroll positions and input values.
function patchNode(current, updated) {
  if (current.isEqualNode(updated)) return;
  if (current.nodeType !== Node.ELEMENT_NODE) {
    current.nodeValue = updated.nodeValue;
    return;
  }
  patchAttributes(current, updated);
  patchChildren(current, updated);
}

function patchAttributes(current, updated) {
  for (const { name } of [...current.attributes]) {
    if (!updated.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

function patchChildren(current, updated) {
  const unmatchedByKey = Map.groupBy(current.childNodes, getNodeKey);
  const children = [...updated.childNodes].map((updatedChild) => {
    const match = unmatchedByKey.get(getNodeKey(updatedChild))?.shift();
    if (match) patchNode(match, updatedChild);
    return match ?? updatedChild;
  });
  for (const unmatched of unmatchedByKey.values()) unmatched.forEach((node) => node.remove());
  let cursor = current.firstChild;
  for (const child of children) {
    if (child === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(child, cursor);
  }
}

// Shows the controls that are hidden in the HTML because they need this script.
function showScriptControls(page) {
  $$("[data-select-all], #keys-button", page).forEach((control) => (control.hidden = false));
}

function setRefreshStatus(className, text) {
  const indicator = $("#live");
  indicator.className = className;
  if (indicator.textContent !== text) indicator.textContent = text;
}

// The page is not updated while the user has rows or text selected, or a dialog open.
const isUserInteracting = () => $("td :checked, :popover-open") || !getSelection().isCollapsed;

async function refreshPage() {
  if (isUserInteracting()) return setRefreshStatus("paused", "updates paused");
  const response = await fetch(location.href, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  // A redirect means that the session has expired.
  if (response.redirected) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isUserInteracting()) return;
  showScriptControls(page);
  document.title = page.title;
  REFRESHED_ELEMENT_IDS.forEach((id) => patchNode(document.getElementById(id), page.getElementById(id)));
  setRefreshStatus("", "live");
}

async function runRefreshLoop() {
  setRefreshStatus("", "live");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
    if (!document.hidden) await refreshPage().catch(() => setRefreshStatus("disconnected", "not updated since"));
  }
}

// Focuses the row that is `offset` rows from the focused one, or the first row if none is focused.
function moveRowFocus(offset) {
  const rows = $$("[data-row]").filter((row) => $("a[href]", row));
  const currentIndex = rows.indexOf(document.activeElement.closest("[data-row]"));
  const row = rows[currentIndex < 0 ? 0 : currentIndex + offset];
  if (row) $("a[href]", row).focus();
}

const SHORTCUTS = {
  j: () => moveRowFocus(1),
  k: () => moveRowFocus(-1),
  x: () => document.activeElement.closest("[data-row]")?.querySelector("[type=checkbox]")?.click(),
  "/": () => $("[data-filter]")?.focus(),
  "?": () => $("#keys").togglePopover(),
};

let previousKey = "";
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const tab = previousKey === "g" && $$("[data-shortcut]").find((link) => link.dataset.shortcut === event.key);
  previousKey = event.key;
  if (tab) tab.click();
  else if (Object.hasOwn(SHORTCUTS, event.key)) SHORTCUTS[event.key]();
  else return;
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-select-all]")) return;
  $$("td [type=checkbox]", target.form).forEach((checkbox) => (checkbox.checked = target.checked));
});

// Unlike following the link, history.back() restores the values of the submitted form.
const backLink = $("[data-back]");
if (backLink && document.referrer) {
  backLink.textContent = "Go back";
  backLink.addEventListener("click", (event) => {
    event.preventDefault();
    history.back();
  });
}

// Removes the `done` parameter, so that reloading the page does not show the notice again.
const pageUrl = new URL(location);
if (pageUrl.searchParams.has("done")) {
  pageUrl.searchParams.delete("done");
  history.replaceState(null, "", pageUrl);
}

showScriptControls(document);
$("#sections [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
if ("live" in document.body.dataset) runRefreshLoop();
