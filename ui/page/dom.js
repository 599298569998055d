// Views are functions that describe the page. This changes only what differs, so focus, selections and clicks survive.
// Text never becomes markup: there is no way here to set HTML.

/** @typedef {Record<string, unknown>} Props */
/** @typedef {{ tag: string, props: Props, children: (Tag | string)[] }} Tag */
/** @typedef {Tag | string | number | boolean | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {Child[]} Children */

const SVG = ["svg", "path"];
/** @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();
let draw = () => {};
let isDue = false;

/**
 * `tag` may end in classes, as in `a.button`. Among siblings, `props.key` says which element is which.
 * @param {string} tag @param {Props} [props] @param {...Child} children @returns {Tag}
 */
export function h(tag, props = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const leaves = /** @type {Leaf[]} */ (/** @type {unknown[]} */ (children).flat(9));
  const kept = leaves.filter((child) => child || child === 0).map((child) => (typeof child === "object" ? /** @type {Tag} */ (child) : String(child)));
  return { tag: name, props: { key: tag, ...props, class: [...classes, props.class].filter(Boolean).join(" ") || null }, children: kept };
}

/** @param {HTMLElement} element @param {string} name @param {unknown} value */
function set(element, name, value) {
  // The content security policy allows styles by property, and not by attribute.
  if (name.startsWith("--")) element.style.setProperty(name, String(value ?? ""));
  else if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
  else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else if (name !== "key") element.setAttribute(name, String(value));
}

/** @param {HTMLElement} element @param {Tag} wanted */
function update(element, wanted) {
  const old = drawn.get(element);
  if (old === wanted) return;
  const { value, checked, ...props } = wanted.props;
  for (const name of Object.keys({ ...old?.props, ...props })) {
    if (name !== "value" && name !== "checked" && old?.props[name] !== props[name]) set(element, name, props[name]);
  }
  drawn.set(element, wanted);
  render(element, wanted.children);
  for (const [name, state] of Object.entries({ value, checked })) {
    if (state !== undefined && Reflect.get(element, name) !== state) Reflect.set(element, name, state);
  }
}

/** @param {Element} parent @param {(Tag | string)[]} children */
function render(parent, children) {
  /** @param {Tag | string | undefined} child */
  const keyOf = (child) => (typeof child === "object" ? `${child.tag} ${child.props.key}` : "");
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const node of parent.childNodes) {
    const key = keyOf(drawn.get(node));
    unused.get(key)?.push(node) ?? unused.set(key, [node]);
  }
  const nodes = children.map((child) => {
    const reused = unused.get(keyOf(child))?.shift();
    if (typeof child === "string") {
      if (reused && reused.nodeValue !== child) reused.nodeValue = child;
      return reused ?? document.createTextNode(child);
    }
    const create = () => (SVG.includes(child.tag) ? document.createElementNS("http://www.w3.org/2000/svg", child.tag) : document.createElement(child.tag));
    const element = /** @type {HTMLElement} */ (reused ?? create());
    update(element, child);
    return element;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Element} root @param {() => Tag} view @param {() => void} afterwards */
export function mount(root, view, afterwards) {
  draw = () => {
    render(root, [view()]);
    afterwards();
  };
  draw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}
