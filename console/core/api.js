// Calls the node's JSON API.

/** A refusal by the node, or the lack of an answer. */
export class ApiError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Dispatched on `window` when the node wants a login. */
export const LOGGED_OUT = "loggedout";

/** The Date header has whole seconds, so a smaller difference between the clocks is noise. */
const NOTABLE_SKEW = 3000;
let skew = 0;

/** The time by the node's clock, from which ages are counted. */
export const now = () => Date.now() + skew;

/**
 * A template for a path under `/api/v1`, whose names it encodes.
 * @param {TemplateStringsArray} parts
 * @param {string[]} names
 */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/**
 * @param {"GET" | "POST" | "PATCH" | "DELETE"} method
 * @param {string} route
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(method, route, body, signal) {
  if (route.split("/").some((part) => part === "." || part === "..")) {
    throw new ApiError("invalid_name", "a browser cannot ask for this name; use the command line");
  }
  const headers = { "Content-Type": "application/json" };
  const request = { method, headers, body: body && JSON.stringify(body), signal };
  let response;
  let answer;
  try {
    response = await fetch(`api/v1/${route}`, request);
    const ahead = Date.parse(response.headers.get("date") ?? "") - Date.now();
    skew = Math.abs(ahead) > NOTABLE_SKEW ? ahead : 0;
    answer = await response.json();
  } catch {
    signal?.throwIfAborted();
    const doubt = signal ? "" : "; a change may have been made all the same";
    throw new ApiError("unreachable", `the node does not answer${doubt}`);
  }
  if (response.ok) return answer;
  if (answer.code === "login_required") dispatchEvent(new Event(LOGGED_OUT));
  throw new ApiError(answer.code, answer.message);
}

/**
 * @param {unknown} error
 * @param {string[]} codes
 */
export function hasCode(error, ...codes) {
  return error instanceof ApiError && codes.includes(error.code);
}
