// Each feed's progress, and the events that could not be applied.

import { requestJson, target } from "./api.js";
import { confirmed, explain, onTokensChanged } from "./dialogs.js";
import { button, byId, facts, html, update, whileBusy } from "./dom.js";
import * as format from "./format.js";

const PAGE = 10;
const LONGEST_EVENT = 20_000;
const RELOAD_MS = 10_000;

let hasFeeds = false;
let refused = false;
/** When the list was last loaded, and how many rejects waited: NaN if that load failed. */
let loaded;
let cursor;
let newest;

function origin({ topic, partition, offset, rejected_at: at }) {
  return `${topic} · partition ${partition} · offset ${offset} · ${at}`;
}

function rejectItem(reject) {
  const event = reject.event ?? reject.event_base64 ?? "null";
  const discard = button("Discard", () => discardReject(discard, reject));
  const summary = html(
    "summary",
    {},
    html("span", {}, reject.reason),
    html("span", { class: "muted" }, origin(reject)),
  );
  const body = html(
    "div",
    {},
    reject.event_base64 && html("p", { class: "muted" }, "Not UTF-8, so shown in base64:"),
    html("pre", { tabindex: 0 }, format.shortened(event, LONGEST_EVENT)),
    html("div", { class: "actions" }, discard),
  );
  return html("details", {}, summary, body);
}

/** Loads the first page, or adds the one after a cursor. */
async function loadRejects(after) {
  const query = new URLSearchParams({ _limit: PAGE, ...(after && { _after: after }) });
  const asked = (newest = requestJson(`admin/rejects?${query}`, { access: "admin" }));
  const { rejects = [], next, failure } = await asked.catch((error) => ({ failure: error }));
  if (asked !== newest) return;

  const list = byId("reject-list");
  if (after) list.append(...rejects.map(rejectItem));
  else list.replaceChildren(...rejects.map(rejectItem));
  const any = list.children.length > 0;
  cursor = next;
  refused = Boolean(failure?.refused);
  if (failure && loaded) loaded.waiting = NaN;
  update(byId("rejects-note"), ...(failure ? explain(failure) : any ? [] : ["None is waiting."]));
  // Another instance's feed may have left some in the store.
  if (hasFeeds || any) byId("rejects").hidden = false;
  byId("retry-rejects").hidden = !any;
  byId("more-rejects").hidden = !next;
}

function act(control, path, method, describe) {
  const outcome = byId("rejects-outcome");
  return whileBusy(control, async () => {
    try {
      update(outcome, describe(await requestJson(path, { method, access: "admin" })));
    } catch (failure) {
      update(outcome, ...explain(failure));
    }
    await loadRejects();
  });
}

async function discardReject(control, { id }) {
  if (await confirmed("Discard this event?", "It will never be applied.", "Discard")) {
    act(control, target("admin/rejects", id), "DELETE", () => "Discarded one event.");
  }
}

function retryRejects({ target: control }) {
  const describe = ({ applied, skipped, rejected }) =>
    `Retried: ${applied} applied, ${skipped} skipped, ${rejected} rejected again.`;
  act(control, "admin/rejects/retry", "POST", describe);
}

/** Listing reads the store, so it waits for a change, and never disturbs a user who is reading. */
function reloadIfDue(waiting) {
  const list = byId("reject-list");
  const inUse = list.children.length > PAGE || list.querySelector("[open]");
  const changed = loaded?.waiting !== waiting;
  const rested = !loaded || loaded.waiting === 0 || performance.now() - loaded.at > RELOAD_MS;
  if (refused || inUse || !changed || !rested) return;
  loaded = { waiting, at: performance.now() };
  loadRejects();
}

function feedItem(reading, { labels: { feed }, value: up }) {
  const gauge = (name) => format.count(reading.value(name, { feed }));
  const events = (result) =>
    format.count(reading.value("dimserve_feed_events_total", { feed, result }));
  return html(
    "li",
    {},
    html("p", { class: `dot ${up ? "ok" : "degraded"}` }, feed, !up && " (not reading)"),
    facts([
      ["Lag", gauge("dimserve_feed_lag")],
      ["Applied", events("applied")],
      ["Skipped", events("skipped")],
      ["Rejected", events("rejected")],
      ["Waiting", gauge("dimserve_feed_rejects")],
    ]),
  );
}

export function showFeeds(reading) {
  const feeds = reading.all("dimserve_feed_up");
  hasFeeds = feeds.length > 0;
  byId("no-feeds").hidden = hasFeeds;
  update(byId("feed-list"), ...feeds.map((feed) => feedItem(reading, feed)));
  reloadIfDue(reading.all("dimserve_feed_rejects").reduce((sum, { value }) => sum + value, 0));
}

export function startFeeds() {
  byId("retry-rejects").addEventListener("click", retryRejects);
  byId("more-rejects").addEventListener("click", () => loadRejects(cursor));
  onTokensChanged(() => {
    update(byId("rejects-outcome"));
    loadRejects();
  });
}
