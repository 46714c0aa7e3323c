// Building the document. Strings only ever become text nodes, and the page's policy makes the
// browser refuse every call that would parse one as markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

/** A child is a node or a string; an empty or false one is left out. */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, onClick, attributes = {}) {
  const node = html("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", onClick);
  return node;
}

/** A list of [term, value]. */
export function facts(pairs) {
  const fact = ([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value));
  return html("dl", {}, ...pairs.map(fact));
}

/** Replaces only the children that differ, so that a refresh keeps the user's selection. */
export function update(parent, ...children) {
  const nodes = children.map((child) => (child instanceof Node ? child : new Text(child)));
  nodes.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

/** Runs an action with its button disabled, so that a second click does not repeat it. */
export async function whileBusy(control, action) {
  control.disabled = true;
  try {
    await action();
  } finally {
    control.disabled = false;
  }
}
