// Asking the user: for tokens, and before what cannot be undone.

import { setTokens } from "./api.js";
import { button, byId, html } from "./dom.js";

const tokenListeners = [];

export const onTokensChanged = (listener) => tokenListeners.push(listener);

/** Resolves to the value of the button that closed the dialog; Escape gives "". */
function show(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}

/** A field left empty keeps the token that was given before. */
export async function askForTokens(first = "read") {
  const closed = show(byId("tokens"));
  byId(`${first}-token`).focus();
  const choice = await closed;
  for (const access of ["read", "admin"]) {
    const field = byId(`${access}-token`);
    const token = choice === "use" ? field.value.trim() : "";
    field.value = "";
    if (!token && choice !== "forget") continue;
    setTokens({ [access]: token });
    field.placeholder = token ? "Given; type to replace it" : "";
  }
  if (choice) tokenListeners.forEach((listener) => listener());
}

export async function confirmed(question, consequence, verb) {
  byId("confirm-title").textContent = question;
  byId("confirm-text").textContent = consequence;
  byId("confirm-yes").textContent = verb;
  return (await show(byId("confirm"))) === "yes";
}

/** The nodes that explain a failure, with a way to give the token if that is what it lacks. */
export function explain(failure) {
  if (failure.code === "unauthorized") {
    const ask = button("Enter token", () => askForTokens(failure.access));
    return [html("span", {}, failure.message), ask];
  }
  const lead = failure.code === "unreachable" ? "dimserve cannot be reached: " : "";
  return [html("span", { class: "problem" }, lead + failure.message)];
}
