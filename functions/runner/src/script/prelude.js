// Builds `ctx`, and takes the clock and randomness away. The runner checks all that comes from here.

const isMap = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const copy = (value) => JSON.parse(JSON.stringify(value));

/** The merge patch from `before` to `after`, or undefined if they are equal. */
function difference(before, after) {
  if (!isMap(before) || !isMap(after)) return JSON.stringify(before) === JSON.stringify(after) ? undefined : after;
  const own = (map, key) => (Object.hasOwn(map, key) ? map[key] : null);
  const keys = new Set([...Object.keys(before), ...Object.keys(after)]);
  const changes = [...keys].map((key) => [key, difference(own(before, key), own(after, key))]);
  const changed = changes.filter(([, change]) => change !== undefined);
  return changed.length > 0 ? Object.fromEntries(changed) : undefined;
}

function reference(object) {
  const { apiVersion, kind, metadata } = object ?? {};
  if (!kind || !metadata?.name) throw new TypeError("the first argument must be an object that the function has read");
  return { apiVersion, kind, metadata: { name: metadata.name, namespace: metadata.namespace, uid: metadata.uid } };
}

export function install(ask, log, file) {
  let now = 0;
  const RealDate = Date;
  RealDate.now = () => now;
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    construct: (target, parts, subclass) => Reflect.construct(target, parts.length > 0 ? parts : [now], subclass),
    apply: () => new RealDate(now).toString(),
  });
  Math.random = () => {
    throw new Error("a decision must be the same each time, so derive the value from the object");
  };
  delete globalThis.performance;
  const print = (...parts) => log(parts.map((part) => (isMap(part) || Array.isArray(part) ? JSON.stringify(part) : String(part))).join(" "));
  globalThis.console = { log: print, info: print, warn: print, error: print, debug: print };

  function read(request) {
    const { Ok: found, Err: problem } = JSON.parse(ask(JSON.stringify(request)));
    if (problem !== undefined) throw new Error(problem);
    return found;
  }

  function context(params, plan) {
    function add(verb, fields, reason) {
      if (verb !== "emit" && (typeof reason !== "string" || !reason.trim())) {
        throw new TypeError(`ctx.${verb} needs a reason as its last argument, in a sentence for a person`);
      }
      if (plan.steps.length >= 1000) throw new RangeError("a plan has 1,000 steps at most: plan less for one object");
      const line = Number.parseInt(new Error().stack.split(`${file}:`)[1]);
      plan.steps.push(copy({ verb, ...fields, reason, place: line ? `${file}:${line}` : file }));
    }
    let event, previous;
    return Object.freeze({
      params,
      now: new RealDate(now),
      get event() {
        return (event ??= read({ read: "event" }));
      },
      get previous() {
        return (previous ??= read({ read: "previous" }));
      },
      get: (resource, name, namespace) => read({ read: "get", resource, name, namespace }),
      list: (resource, options) => read({ ...options, read: "list", resource }),
      digest: (resource, name, namespace) => read({ read: "digest", resource, name, namespace }),
      copyOf: (resource, name, namespace) => ({ $copyOf: { resource, name, namespace } }),
      lastScheduled(cron) {
        const time = read({ read: "lastScheduled", cron });
        return time && new RealDate(time);
      },
      patch(object, change, reason) {
        const target = reference(object);
        if (typeof change === "function") {
          const edited = copy(object);
          change(edited);
          change = difference(copy(object), copy(edited)) ?? {};
        }
        if (!isMap(change)) throw new TypeError("the change must be a merge patch, or a function that edits the object");
        add("patch", { object: target, patch: change }, reason);
      },
      apply: (object, reason) => add("apply", { object }, reason),
      delete: (object, reason) => add("delete", { object: reference(object) }, reason),
      evict: (pod, reason) => add("evict", { object: reference(pod) }, reason),
      emit: (topic, data) => add("emit", { topic, data }),
      requeueAt(date) {
        const time = new RealDate(date);
        if (date === null || !(time.getUTCFullYear() >= 0)) throw new TypeError("ctx.requeueAt needs a valid Date");
        if (typeof date === "number" && date < now / 10) {
          throw new TypeError("ctx.requeueAt takes a time, not a duration: add Date.now() to it");
        }
        // A later time cannot be written down, and never comes.
        if (time.getUTCFullYear() < 9999 && !(plan.requeueAt <= time)) plan.requeueAt = time;
      },
    });
  }

  /** A parameter must be of its default's type: a text in place of a list would be read letter by letter. */
  function checked(key, value, usual) {
    const type = (one) => (Array.isArray(one) ? "array" : typeof one);
    if (usual === undefined || usual === null || type(value) === type(usual)) return value;
    if (type(usual) === "string" && ["number", "boolean"].includes(type(value))) return String(value);
    // Kubernetes takes a percentage for many numbers.
    if (type(usual) === "number" && /^\d+%$/.test(value)) return value;
    const wanted = { array: 'a list, such as ["a"]', object: "a map", boolean: "true or false", number: "a number" };
    throw `the parameter \`${key}\` must be ${wanted[type(usual)] ?? "text"}`;
  }

  return (module) => async (request) => {
    const { call, input, params, now: time } = JSON.parse(request);
    now = time;
    if (call === "describe") {
      const { meta, defaults, reconcile, handle } = module;
      const given = Object.entries(params).map(([key, value]) => [key, checked(key, value, defaults?.[key])]);
      const all = { ...defaults, ...Object.fromEntries(given) };
      return JSON.stringify({
        meta: typeof meta === "function" ? meta(all) : meta,
        defaults,
        params: all,
        reconcile: typeof reconcile === "function",
        handle: typeof handle === "function",
      });
    }
    const plan = { steps: [] };
    await module[call](input, context(params, plan));
    return JSON.stringify(plan);
  };
}
