// The form that tries a lookup, and evicts what it names.

import { request, requestJson, target } from "./api.js";
import { confirmed, explain, onTokensChanged } from "./dialogs.js";
import { button, byId, html, update, whileBusy } from "./dom.js";
import * as format from "./format.js";
import { jsonBlock } from "./json.js";

const TIERS = { memory: "memory", redis: "Redis", store: "the store", stale: "a stale copy" };
const REFILL = "Lookups will read the store until the caches have filled again.";

let tables = [];
let shape;
let newest;

const chosen = () => tables[byId("lookup-table").selectedIndex];
const option = (name) => html("option", { value: name }, name);

/** As a list of [column, value]. */
function conditions() {
  const pair = (row) => [row.querySelector("select").value, row.querySelector("input").value];
  return [...byId("conditions").children].map(pair);
}

function addCondition(name) {
  const { columns } = chosen();
  const column = html("select", { "aria-label": "Column" }, ...columns.map((c) => option(c.name)));
  const value = html("input", { "aria-label": "Value", autocapitalize: "off", spellcheck: false });
  const remove = button("×", () => row.remove(), { "aria-label": "Remove this condition" });
  const row = html("div", { class: "condition" }, column, "=", value, remove);
  const hint = () => (value.placeholder = columns[column.selectedIndex].type);
  column.value = name;
  column.addEventListener("change", hint);
  hint();
  byId("conditions").append(row);
  return value;
}

function addUnusedCondition() {
  const used = conditions().map(([name]) => name);
  const { columns } = chosen();
  return addCondition((columns.find(({ name }) => !used.includes(name)) ?? columns[0]).name);
}

function clearOutcomes() {
  newest = undefined;
  update(byId("answer"));
  update(byId("evict-note"));
}

/** Starts again from the table's key, unless its columns are those that the form was made for. */
function fitForm() {
  const table = chosen();
  const next = table && JSON.stringify([table.name, table.key, table.columns]);
  if (next === shape) return;
  shape = next;
  clearOutcomes();
  byId("conditions").replaceChildren();
  for (const id of ["lookup-fields", "evict-lookup", "evict-table"]) byId(id).disabled = !table;
  if (!table) return;
  table.key.forEach(addCondition);
  if (table.key.length === 0) addUnusedCondition();
  // The service would take the option for a condition on such a column.
  byId("fresh").disabled = table.columns.some(({ name }) => name.toLowerCase() === "_fresh");
}

export function offerTables(served) {
  const select = byId("lookup-table");
  const before = chosen()?.name;
  tables = served;
  update(select, ...tables.map(({ name }) => option(name)));
  select.selectedIndex = Math.max(0, tables.findIndex(({ name }) => name === before));
  fitForm();
}

async function answerTo(path) {
  const began = performance.now();
  const { response, text } = await request(path, { access: "read" });
  const took = format.seconds((performance.now() - began) / 1000);
  const tier = /detail=(\w+)/.exec(response.headers.get("Cache-Status"))?.[1];
  const tone = tier === "stale" ? "degraded" : text && "ok";
  const verdict = html(
    "p",
    { class: "note" },
    html("span", { class: `badge ${tone}` }, text ? "Found" : "No such row"),
    `from ${TIERS[tier] ?? "dimserve"}, ${took} round trip`,
  );
  return text ? [verdict, jsonBlock(text)] : [verdict];
}

async function lookUp(event) {
  event.preventDefault();
  const fresh = byId("fresh").matches(":checked:enabled") ? [["_fresh", "true"]] : [];
  const path = target("dim", chosen().name, [...conditions(), ...fresh]);
  const failed = (failure) => [html("p", { class: "note" }, ...explain(failure))];
  const asked = (newest = answerTo(path).catch(failed));
  const nodes = await asked;
  if (asked !== newest) return;
  byId("answer").replaceChildren(...nodes, html("code", { class: "muted" }, `GET /${path}`));
}

function evict(control, path, what) {
  const note = byId("evict-note");
  update(note, "Evicting…");
  return whileBusy(control, async () => {
    try {
      const { evicted } = await requestJson(path, { method: "DELETE", access: "admin" });
      update(note, `Evicted ${what}: ${format.plural(evicted, "entry", "entries")} removed.`);
    } catch (failure) {
      update(note, ...explain(failure));
    }
  });
}

function evictLookup({ target: control }) {
  evict(control, target("admin/cache", chosen().name, conditions()), "this lookup");
}

async function evictTable({ target: control }) {
  const { name } = chosen();
  if (await confirmed(`Evict all of ${name}?`, REFILL, "Evict the table")) {
    evict(control, target("admin/cache", name), name);
  }
}

async function evictAll({ target: control }) {
  if (await confirmed("Evict every table?", REFILL, "Evict everything")) {
    evict(control, "admin/cache", "everything");
  }
}

export function startLookup() {
  byId("lookup-table").addEventListener("change", fitForm);
  byId("lookup-form").addEventListener("submit", lookUp);
  byId("add-condition").addEventListener("click", () => addUnusedCondition().focus());
  byId("evict-lookup").addEventListener("click", evictLookup);
  byId("evict-table").addEventListener("click", evictTable);
  byId("evict-all").addEventListener("click", evictAll);
  onTokensChanged(clearOutcomes);
}
