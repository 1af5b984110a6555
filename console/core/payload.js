// Keys, values and headers: as bytes, as hexadecimal, and as JSON.

const CONTROLS = /(?![\t\n\r])\p{Cc}/u;
/** Those that would hide or reorder the text around them. */
const UNSEEN = /(?![\t\n\r])[\p{Cc}\p{Bidi_Control}]/gu;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{[]\s*[\]}]|[{}[\],:]|[^\s"{}[\],:]+/g;
const MAX_INDENT = 32;
const ROW_BYTES = 16;

/** @param {Api.Payload} payload */
export function bytesOf(payload) {
  if (payload === null || typeof payload === "string") return new TextEncoder().encode(payload ?? "");
  return Uint8Array.from(atob(payload.base64), (character) => character.charCodeAt(0));
}

/**
 * @param {Api.Payload} payload
 * @returns {payload is string}
 */
export const isText = (payload) => typeof payload === "string" && !CONTROLS.test(payload);

/** @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {Uint8Array} bytes */
export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
export function hexDump(bytes) {
  const rows = [];
  for (let at = 0; at < bytes.length; at += ROW_BYTES) {
    const row = bytes.subarray(at, at + ROW_BYTES);
    const letters = Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·"));
    rows.push(`${at.toString(16).padStart(6, "0")}  ${hex(row).padEnd(3 * ROW_BYTES)} ${letters.join("")}`);
  }
  return rows.join("\n");
}

/**
 * What the user has typed, as the API takes it.
 * @param {string} text
 * @param {string | undefined} encoding
 * @returns {Api.Payload}
 */
export function encode(text, encoding) {
  if (encoding !== "hex") return text;
  const digits = text.replace(/\s/g, "");
  if (!/^[0-9a-f]*$/i.test(digits) || digits.length % 2) {
    throw new Error("hexadecimal takes pairs of the digits 0 to 9 and a to f");
  }
  return { base64: btoa(digits.replace(/../g, (pair) => String.fromCharCode(Number.parseInt(pair, 16)))) };
}

/** @param {string} text */
export function isJson(text) {
  try {
    return /^\s*[{[]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/**
 * Lays JSON out token by token, since parsing it would round large numbers and drop repeated keys.
 * @param {string} json
 * @returns {{ text: string, kind?: "name" | "string" | "literal" }[]}
 */
export function layOut(json) {
  const tokens = json.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return tokens.map((text, at) => {
    if (text === "{" || text === "[") {
      depth += 1;
      return { text: text + newLine() };
    }
    if (text === "}" || text === "]") {
      depth -= 1;
      return { text: newLine() + text };
    }
    if (text === ",") return { text: text + newLine() };
    if (text === ":") return { text: ": " };
    if (text.startsWith('"'))
      return { text: visible(text), kind: tokens[at + 1] === ":" ? "name" : "string" };
    return /^[{[]/.test(text) ? { text: text.replace(/\s/g, "") } : { text, kind: "literal" };
  });
}

/**
 * @param {Api.Content} message
 * @param {string} name
 */
export function header(message, name) {
  const value = message.headers.findLast((header) => header.key === name)?.value;
  return typeof value === "string" ? value : undefined;
}
