//! The words that change what a name means. Each is given in lower case.

/// After a credential's word, these change nothing: `PASSWORD_B64` is a password.
#[rustfmt::skip]
pub fn is_neutral(word: &str) -> bool {
    matches!(
        word,
        // The rest of the name
        "word" | "phrase" | "value" | "values"
        // How the value is written
        | "b" | "base" | "encoded" | "string" | "str" | "plain" | "plaintext" | "raw" | "hex" | "data" | "content"
        | "contents" | "text" | "literal" | "json" | "pem"
        // Which of several it is
        | "prod" | "production" | "dev" | "staging" | "test" | "old" | "new" | "current" | "previous" | "primary"
        | "secondary"
        // Hashes
        | "hash" | "hashed" | "sha" | "md" | "bcrypt"
        // Others
        | "list" | "override" | "default" | "confirm" | "confirmation" | "v"
    )
}

/// After a credential's word, these make it a setting about the credential: `PASSWORD_FILE` is a path.
#[rustfmt::skip]
pub fn is_describing(word: &str) -> bool {
    matches!(
        word,
        // Where it is kept
        "file" | "files" | "filename" | "filepath" | "path" | "paths" | "dir" | "directory" | "folder" | "location"
        | "name" | "names" | "namespace" | "ref" | "refs" | "reference" | "from" | "selector" | "source" | "src"
        // Addresses
        | "url" | "urls" | "uri" | "endpoint" | "host" | "hostname" | "port" | "address" | "addr" | "server" | "domain"
        | "ip" | "ips"
        // Sizes, times and counts
        | "length" | "len" | "size" | "count" | "limit" | "min" | "max" | "ttl" | "timeout" | "lifetime" | "lifespan"
        | "expiry" | "expiration" | "expire" | "expires" | "age" | "duration" | "interval" | "period" | "seconds"
        | "secs" | "ms" | "minutes" | "hours" | "days" | "validity" | "rotation" | "refresh" | "retries" | "attempts"
        // Switches and modes
        | "enabled" | "enable" | "disabled" | "disable" | "required" | "optional" | "policy" | "type" | "types" | "kind"
        | "mode" | "method" | "methods" | "strategy" | "provider" | "providers" | "backend" | "store" | "storage"
        | "driver" | "engine" | "plugin" | "class"
        // Encodings and algorithms
        | "format" | "encoding" | "encoder" | "algorithm" | "algo" | "alg" | "hasher" | "hashers" | "encryption"
        | "cipher" | "scheme"
        // Where a program looks for it
        | "header" | "param" | "parameter" | "field" | "attribute" | "attr" | "claim" | "property" | "prop" | "label"
        | "labels" | "annotation" | "annotations" | "prefix" | "suffix" | "pattern" | "regex" | "template" | "env"
        | "var" | "variable"
        // Whose it is, and what for
        | "id" | "ids" | "uid" | "arn" | "version" | "issuer" | "audience" | "scope" | "scopes" | "role" | "user"
        | "username" | "email" | "login"
        // What is shown to people
        | "reset" | "change" | "prompt" | "hint" | "placeholder" | "description" | "message"
        // What handles it
        | "command" | "cmd" | "script" | "stdin" | "mount" | "volume" | "cache" | "manager" | "helper" | "review"
        | "request" | "usage"
        // Its properties
        | "checksum" | "fingerprint" | "complexity" | "strength" | "rounds" | "iterations"
        // Other settings
        | "authentication" | "auth" | "secure" | "samesite" | "config" | "configuration" | "options"
        // Public counterparts
        | "pub" | "public" | "cert" | "crt" | "certificate" | "ca"
        // File extensions
        | "yaml" | "yml" | "conf" | "cfg" | "ini" | "toml" | "properties" | "xml" | "sh" | "py" | "js" | "rb" | "php"
        | "lua" | "tpl" | "tmpl" | "html" | "sql" | "hcl" | "rules"
    )
}

/// Before a credential's word, these make it a switch or a limit.
#[rustfmt::skip]
pub fn is_switch(word: &str) -> bool {
    matches!(
        word,
        "use" | "enable" | "disable" | "allow" | "require" | "skip" | "no" | "ask" | "max" | "min" | "num" | "automount"
        | "generate" | "has" | "is" | "show" | "hide"
    )
}

#[rustfmt::skip]
pub fn qualifies_secret(word: &str) -> bool {
    matches!(
        word,
        "client" | "jwt" | "session" | "app" | "application" | "api" | "shared" | "signing" | "cookie" | "hmac"
        | "consumer" | "oauth" | "encryption" | "access" | "master" | "csrf" | "radius"
    )
}

#[rustfmt::skip]
pub fn qualifies_reference(word: &str) -> bool {
    matches!(
        word,
        "existing" | "pull" | "tls" | "ssl" | "cert" | "certs" | "certificate" | "ca" | "config" | "s" | "kubernetes"
        | "kube" | "external"
    )
}

#[rustfmt::skip]
pub fn qualifies_secret_key(word: &str) -> bool {
    matches!(
        word,
        "api" | "access" | "secret" | "private" | "priv" | "encryption" | "encrypt" | "crypto" | "signing" | "master"
        | "license" | "licence" | "shared" | "preshared" | "account" | "auth" | "app" | "application" | "client"
        | "session" | "hmac" | "admin" | "service" | "integration" | "write" | "subscription" | "jwt" | "fernet" | "aes"
        | "deploy" | "ssh" | "unseal" | "root" | "gossip" | "sas" | "security" | "ingest" | "ingestion"
        | "instrumentation" | "consumer"
    )
}

#[rustfmt::skip]
pub fn qualifies_plain_key(word: &str) -> bool {
    matches!(
        word,
        "public" | "pub" | "topology" | "label" | "annotation" | "taint" | "toleration" | "selector" | "node" | "cache"
        | "partition" | "sort" | "primary" | "foreign" | "hash" | "range" | "idempotency" | "shard" | "lock" | "leader"
        | "group" | "message" | "time" | "log" | "tag" | "index" | "unique" | "map" | "configmap" | "config" | "object"
        | "row" | "metric" | "field" | "name" | "id" | "user" | "username" | "host" | "database" | "url" | "prefix"
        | "site" | "state"
    )
}

pub fn only_ends_in_pass(word: &str) -> bool {
    matches!(
        word,
        "bypass" | "compass" | "surpass" | "askpass" | "lowpass" | "highpass" | "multipass" | "overpass" | "sshpass"
    )
}

pub fn is_nginx_upstream(word: &str) -> bool {
    matches!(word, "proxy" | "fastcgi" | "uwsgi" | "scgi" | "grpc" | "memcached")
}
