// Colours source on the offline page, a line at a time. Pygments, which the widget uses, would
// have to colour every kernel in every language beforehand, and that takes longer than the rest.

const COMMENTS = { tir: "#.*", llvm: ";.*", asm: "#(?![\\d-]).*|//.*" };
const KEYWORDS =
  "def|fn|let|if|else|match|class|with|return|for|in|while|import|from|extern|static|const|typedef|struct|" +
  "define|declare|br|call|load|store|phi|ret|alloca|getelementptr|label|private|internal";
const TYPES = "Tensor|bool|void|char|int|float|double|ptr|half|u?int\\d+(?:_t)?|b?float\\d+|i\\d+";
const patterns = new Map();

function syntaxOf(lang) {
  const rules = {
    comment: COMMENTS[lang] ?? "/\\*.*?(?:\\*/|$)|//.*|^\\s*# .*",
    string: '"(?:[^"\\\\]|\\\\.)*"',
    meta: "^\\s*#\\w+|^[\\w.$]+:(?=\\s|$)|^\\s+\\.\\w+|@[\\w.]+|\\bmeta(?=\\[)",
    variable: "%[\\w.:/]*\\w",
    keyword: `\\b(?:${KEYWORDS})\\b${lang === "asm" ? "|^\\s+[a-z][\\w.]*" : ""}`,
    type: `\\b(?:${TYPES})\\b`,
    call: "[A-Za-z_][\\w.]*(?=\\()",
    number: "-?\\d[\\w.]*(?:(?<=e)[+-]\\w+)?",
  };
  const named = Object.entries(rules).map(([name, rule]) => `(?<${name}>${rule})`);
  return new RegExp([...named, "\\w+|[^]"].join("|"), "g");
}

/** Class, text, class, text and so on, as `ui/code.py` gives them. */
export function highlightedLine(line, lang) {
  if (!patterns.has(lang)) patterns.set(lang, syntaxOf(lang));
  const tokens = [];
  for (const { 0: text, groups } of line.matchAll(patterns.get(lang))) {
    const name = Object.keys(groups).find((key) => groups[key] !== undefined) ?? "";
    if (tokens.at(-2) === name) tokens[tokens.length - 1] += text;
    else tokens.push(name, text);
  }
  return tokens;
}
