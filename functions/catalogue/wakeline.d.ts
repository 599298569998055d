// The API of a Wakeline script. `wakeline fn new` writes this file beside the script, for the editor.

declare namespace Wakeline {
  /** A Kubernetes object as the log holds it: secrets are redacted, and there are no `managedFields`. */
  interface Resource {
    apiVersion: string;
    kind: string;
    metadata: {
      name: string;
      namespace?: string;
      uid: string;
      creationTimestamp: string;
      deletionTimestamp?: string;
      labels?: Record<string, string>;
      annotations?: Record<string, string>;
      ownerReferences?: { apiVersion: string; kind: string; name: string; uid: string; controller?: boolean }[];
    };
    [field: string]: any;
  }

  interface Manifest {
    apiVersion: string;
    kind: string;
    /** The namespace is by default the watched object's. */
    metadata: { name: string; namespace?: string; [field: string]: unknown };
    [field: string]: unknown;
  }

  /** A CloudEvent of the log. */
  interface Event {
    id: string;
    /** Such as `io.wakeline.k8s.deleted`. */
    type: string;
    time: string;
    kind?: string;
    namespace?: string;
    name?: string;
    data: any;
    [attribute: string]: any;
  }

  /** A resource as kubectl names it, or a filter. `when` is a CEL condition over `object`. */
  type Watch = string | { resource: string; namespaces?: string[]; selector?: string; when?: string };

  interface Meta {
    /** The objects that `reconcile` is called for. */
    watch?: Watch | Watch[];
    /** What else it reads. It may also read what it watches and writes. */
    reads?: (string | { resource: string; namespaces?: string[] })[];
    /** By resource. */
    writes?: Record<string, ("apply" | "patch" | "delete" | "evict")[]>;
    /** The events that `handle` is called for, without the prefix and the cluster. */
    subjects?: string[];
    /** Whether a change of `status` alone wakes it. */
    status?: boolean;
    /** When to reconcile all watched objects, as in cron. */
    schedule?: string | string[];
    /** For `schedule` and `lastScheduled`, such as `Europe/Berlin`. By default UTC. */
    timeZone?: string;
  }

  interface Context<Params = Record<string, any>> {
    /** The function's parameters, over the script's `defaults`. */
    readonly params: Params;
    readonly now: Date;
    /** The event that caused this call. It is null in a sweep and after a timer. */
    readonly event: Event | null;
    /** The object before `event`, if that event updated it. */
    readonly previous: Resource | null;
    /** One object, or null. The function is called again when that changes. */
    get(resource: string, name: string, namespace?: string): Resource | null;
    /** Sorted by namespace and name. The namespace `*` stands for all, and `node` finds the Pods of a Node. */
    list(resource: string, options?: { namespace?: string; selector?: string | object; node?: string }): Resource[];
    /** A text that changes when a ConfigMap's or a Secret's data does. It is null if there is no such object. */
    digest(resource: string, name: string, namespace?: string): string | null;
    /** Stands for the data of a Secret or a ConfigMap, as the `data` of a manifest. */
    copyOf(resource: string, name: string, namespace?: string): object;
    /** The latest time of a cron schedule that is not after `now`. */
    lastScheduled(cron: string): Date | null;
    /** `change` is a merge patch, or a function that edits a copy of the object. */
    patch(object: Resource, change: ((copy: Resource) => void) | Record<string, unknown>, reason: string): void;
    /** Creates the object and keeps it so. It is deleted once a call no longer applies it. */
    apply(manifest: Manifest, reason: string): void;
    delete(object: Resource, reason: string): void;
    evict(pod: Resource, reason: string): void;
    /** Calls the function again at this time. */
    requeueAt(date: Date | number | string): void;
    /** Publishes an event. `reconcile` publishes the same data for the same object once within the log's retention. */
    emit(topic: string, data?: unknown): void;
  }

  type Reconcile<Params = Record<string, any>> = (object: Resource, ctx: Context<Params>) => void | Promise<void>;
  type Handle<Params = Record<string, any>> = (event: Event, ctx: Context<Params>) => void | Promise<void>;
}

declare namespace console {
  /** `wakeline fn logs` shows it. */
  function log(...values: unknown[]): void;
}
