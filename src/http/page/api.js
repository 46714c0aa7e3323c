// Requests to the service. The tokens live in this module alone: never in a URL, in storage or in
// the document.

const PATIENCE_MS = 60_000;

const tokens = { read: "", admin: "" };

export function setTokens(given) {
  Object.assign(tokens, given);
}

/** `code` is the service's error code, or "unreachable" if the answer was not the service's. */
export class Failure extends Error {
  constructor(code, message, access) {
    super(message);
    this.code = code;
    this.access = access;
  }

  /** Whether asking again is of no use until the tokens change. */
  get refused() {
    return this.code === "unauthorized" || this.code === "forbidden";
  }
}

function tokenFor(access) {
  if (access === "read") return tokens.read || tokens.admin;
  return access === "admin" ? tokens.admin : "";
}

/** A header holds bytes, one to a character. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

const isJson = (response) => response.headers.get("Content-Type") === "application/json";

async function exchange(path, { method = "GET", access, patience = PATIENCE_MS }) {
  const token = tokenFor(access);
  try {
    const response = await fetch(path, {
      method,
      headers: token ? { Authorization: `Bearer ${asBytes(token)}` } : {},
      cache: "no-store",
      redirect: "error",
      signal: AbortSignal.timeout(patience),
    });
    return { response, text: await response.text() };
  } catch (error) {
    const late = error.name === "TimeoutError";
    const why = late ? `no answer came within ${patience / 1000} s` : "the connection failed";
    throw new Failure("unreachable", why);
  }
}

function failureOf(response, text, access) {
  const error = isJson(response) && JSON.parse(text).error;
  if (!error?.code) return new Failure("unreachable", `the answer was HTTP ${response.status}`);
  if (error.code !== "unauthorized") return new Failure(error.code, error.message);
  const message = tokenFor(access)
    ? `The ${access} token was not accepted.`
    : `This needs the ${access} token.`;
  return new Failure(error.code, message, access);
}

/**
 * Resolves to { response, text }, or throws a Failure. `access` is "read" or "admin" where the
 * route may need a token, and `patience` is in milliseconds.
 */
export async function request(path, options = {}) {
  const { response, text } = await exchange(path, options);
  if (!response.ok) throw failureOf(response, text, options.access);
  return { response, text };
}

/** Not for rows, whose numbers JSON.parse would round. */
export async function requestJson(path, options) {
  return JSON.parse((await request(path, options)).text);
}

/** The report of an instance that is down comes with a 503. */
export async function requestHealth(options) {
  const { response, text } = await exchange("health", options);
  const report = isJson(response) && JSON.parse(text);
  if (!report.checks) throw failureOf(response, text);
  return report;
}

/** A relative URL from a route, a name to escape, and a list of [name, value]. */
export function target(route, name, query = []) {
  const path = `${route}/${encodeURIComponent(name)}`;
  return query.length ? `${path}?${new URLSearchParams(query)}` : path;
}
