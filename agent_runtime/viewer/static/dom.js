// The only way that anything reaches the page. A string becomes a text node, never markup.

/** `h("a.chip", { href }, "text")`. Properties are optional, and children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value == null) continue;
      if (name.startsWith("--")) element.style.setProperty(name, value);
      else element[name] = value;
    }
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** Like `fill`, but the link that had the focus keeps it. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  fill(element, children);
  [...element.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

export const card = (title, ...body) => h("section.card", h("h2", title), body);
export const note = (text, kind = "") => h(`p.note.${kind}`, text);
export const chip = (text, kind = "", title = null) => h(`span.chip.${kind}`, { title }, text);

export function pairs(entries) {
  const known = entries.filter(([, value]) => value != null && value !== false);
  return h(
    "dl",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function grid(header, rows) {
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        header.map((name) => h("th", name)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          row.map((cell) => h("td", cell)),
        ),
      ),
    ),
  );
}

/** `options` are pairs of a value and its label. */
export function choice(label, options, value, onchange) {
  const all = options.some(([known]) => known === (value ?? "")) ? options : [...options, [value, value]];
  const select = h(
    "select",
    { ariaLabel: label, onchange: () => onchange(select.value) },
    all.map(([value, text]) => h("option", { value }, text)),
  );
  select.value = value ?? "";
  return select;
}

export function tabs(links, current) {
  return h(
    "nav.tabs",
    links.map(([name, href]) => h("a", { href, ariaCurrent: name === current ? "page" : null }, name)),
  );
}

export function dialog(title, ...body) {
  const element = h(
    "dialog",
    { onclose: () => element.remove(), onclick: (e) => e.target === element && element.close() },
    h("header", h("h2", title), h("button", { onclick: () => element.close() }, "Close")),
    h(".body", { tabIndex: -1, autofocus: true }, body),
  );
  document.querySelector("dialog")?.close();
  document.body.append(element);
  element.showModal();
  element.scrollTop = 0;
}

/** Like <details>, but its body is built when it is first opened. */
export function drawer(summary, build) {
  const details = h("details", h("summary", summary));
  details.addEventListener("toggle", () => details.append(h(".inside", build())), { once: true });
  return details;
}

export function unfold(root, detail) {
  for (const fold of root.querySelectorAll(".fold")) fold.dispatchEvent(new CustomEvent("unfold", { detail }));
}

/** Shows where a search matched. */
export function highlight(root, text = "") {
  const found = new Highlight();
  CSS.highlights.set("found", found);
  if (!text.trim()) return;
  const pattern = new RegExp(text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  unfold(root, pattern);
  for (const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT); walker.nextNode();) {
    const node = walker.currentNode;
    for (const { index, 0: match } of node.data.matchAll(pattern)) {
      found.add(
        new StaticRange({
          startContainer: node,
          startOffset: index,
          endContainer: node,
          endOffset: index + match.length,
        }),
      );
    }
  }
}

/** Text of which only the start is in the page until it is asked for. */
export function folded(text = "", selector = ".text", { lines = 10, characters = 900 } = {}) {
  const start = text.slice(0, characters).split("\n", lines).join("\n");
  if (text.length - start.length < 120 && text.split("\n", lines + 4).length < lines + 4) return h(selector, text);
  const body = h(selector);
  const button = h("button.more", { onclick: () => set(button.ariaExpanded !== "true", true) });
  function set(open, clicked) {
    fill(body, open ? text : start).classList.toggle("cut", !open);
    fill(button, open ? "Show less" : `Show all ${text.length.toLocaleString("en")} characters`);
    button.ariaExpanded = String(open);
    if (clicked && !open) button.scrollIntoView({ block: "nearest" });
  }
  set(false);
  const fold = h(".fold", body, button);
  // It is told to open or close, or given a pattern, and then opens if its hidden part holds that.
  fold.addEventListener("unfold", ({ detail }) =>
    set(detail instanceof RegExp ? text.slice(Math.max(0, start.length - 80)).search(detail) >= 0 : detail),
  );
  return fold;
}
