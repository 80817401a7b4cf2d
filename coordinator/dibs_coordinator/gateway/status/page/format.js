// Figures and users' text, written as the command line writes them.

export const RESOURCES = { cpus: "CPUs", mem: "Memory", gpus: "GPUs" };

const NUMBERS = [0, 1, 2].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const MOMENTS = {
  second: new Intl.DateTimeFormat(undefined, { ...CLOCK, second: "2-digit" }),
  minute: new Intl.DateTimeFormat(undefined, CLOCK),
  weekday: new Intl.DateTimeFormat(undefined, { ...CLOCK, weekday: "short" }),
  date: new Intl.DateTimeFormat(undefined, { ...CLOCK, month: "short", day: "numeric" }),
};

let skew = 0;

/** How long a job has run is told by the coordinator's clock, where this machine's is far from it. */
export function setClock(date) {
  const ahead = (Date.parse(date) - Date.now()) / 1000;
  skew = Math.abs(ahead) > 5 ? ahead : 0;
}

export const now = () => Date.now() / 1000 + skew;
export const number = (value) => NUMBERS[value >= 100 ? 0 : value >= 1 ? 1 : 2].format(value);
export const percent = (part) => `${Math.round(100 * part)}%`;
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const amount = (resource, value) => (resource === "mem" || resource === "disk" ? size(value) : number(value));
export const grams = (value) => (value >= 1000 ? `${number(value / 1000)} kg` : `${number(value)} g`);

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return bytes ? `${number(bytes / 1024 ** power)}${"BKMGTP"[power]}` : "0";
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  const first = parts.findIndex(Boolean);
  if (first < 0) return seconds > 0 ? "<1s" : "0s";
  return [first, first + 1].map((unit) => (parts[unit] ? parts[unit] + "dhms"[unit] : "")).join("");
}

export function moment(at, withSeconds = false) {
  const isToday = new Date(1000 * at).toDateString() === new Date().toDateString();
  const form = isToday ? (withSeconds ? "second" : "minute") : Math.abs(at - now()) < 6 * 86400 ? "weekday" : "date";
  return MOMENTS[form].format(1000 * at);
}

/** Spells out control characters, those that turn the direction of writing, and bytes that were not UTF-8. */
export function printable(text) {
  return text.replace(/\0([89a-f][0-9a-f])|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (found, byte) => {
    const code = found.charCodeAt(0).toString(16);
    return byte ? `\\x${byte}` : code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

export function command(words) {
  const quoted = (word) => {
    if (/^[\w@%+=:,./{}-]+$/.test(word)) return word;
    return word.includes("'") && !/["$`\\!]/.test(word) ? `"${word}"` : `'${word.replaceAll("'", `'\\''`)}'`;
  };
  return printable(words.map(quoted).join(" "));
}

/** As the kernel writes them: 0-3,8. */
export function ranges(numbers) {
  const runs = [];
  for (const one of [...numbers].sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === one - 1) runs.at(-1)[1] = one;
    else runs.push([one, one]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

/** "4 CPUs · 8G · 1 GPU" */
export function amounts({ cpus, mem, gpus }) {
  return [cpus && count(cpus, "CPU"), mem && size(mem), gpus && count(gpus, "GPU")].filter(Boolean).join(" · ");
}
