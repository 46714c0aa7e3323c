// Figures as people read them. One that is not known (NaN or undefined) becomes a dash.

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const style = (options) => new Intl.NumberFormat("en", options).format;
const oneDecimal = style({ maximumFractionDigits: 1 });
const threeDigits = style({ maximumSignificantDigits: 3 });

export const count = orDash(style({ maximumFractionDigits: 0 }));
export const compact = orDash(style({ notation: "compact", maximumSignificantDigits: 3 }));
export const percent = orDash(style({ style: "percent", maximumFractionDigits: 1 }));
export const rate = orDash((value) => (value < 100 ? oneDecimal(value) : count(value)));

export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

/** `units` is a list of [size, name], smallest first. */
const inUnits = (units) =>
  orDash((value) => {
    const [size, name] = units.findLast(([least]) => value >= least) ?? units[0];
    return value === 0 ? "0" : `${threeDigits(value / size)} ${name}`;
  });

export const bytes = inUnits([[1, "B"], [2 ** 10, "KB"], [2 ** 20, "MB"], [2 ** 30, "GB"]]);
export const seconds = inUnits([
  [1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"],
]);

export const clock = (date) => date.toLocaleTimeString("en", { hourCycle: "h23" });

/** Long text is cut, since a row or an event may have megabytes. */
export function shortened(text, limit) {
  if (text.length <= limit) return text;
  return `${text.slice(0, limit)}… (${plural(text.length - limit, "more character")})`;
}
