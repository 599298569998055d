# What the programs ask of single settings, beyond their type. `least` and `most` count seconds for a time, and bytes for a size.
archive.every: &second { least: 1, remedy: use one second or more }
bridge.openstack.poll: *second
bridge.openstack.rebind: *second
bridge.watch_timeout: *second
functions.openstack-workers.backoff: *second
functions.openstack-workers.join_timeout: *second
functions.openstack-workers.recheck: *second
log.retention: *second
functions.cascade-cleaner.grace: { most: 1800, remedy: "use at most `30m`" }
log.max_bytes: { least: 1024, remedy: "give a unit, such as `10GB`, or write `unlimited`" }
log.replicas: { least: 1, most: 5, remedy: use 1 to 5 }
ui.max_events: { least: 100, remedy: use 100 or more }
log.stream: { pattern: '^[-\w]{1,128}$', remedy: "use up to 128 letters, digits, `-` and `_`" }
log.prefix: { pattern: '^[-\w]{1,128}(\.[-\w]{1,128})*$', remedy: "use words of letters, digits, `-` and `_`, joined by dots" }
log_level:
  pattern: '^(?i)(\s*([^,=]*=)?(error|warn|info|debug|trace|off|\+?0*[0-5])?\s*(,|$))+$'
  remedy: use error, warn, info or debug
listen: { pattern: '^([0-9.]+|\[.+\]):[0-9]+$', remedy: "remove it, since the chart's programs listen on port 9090" }
nats.domain: { pattern: '^[^\s.*>]+$', remedy: "use the one word that the server has as `jetstream.domain`, such as `hub`" }
nats.api_prefix:
  pattern: '^[^\s.*>]+(\.[^\s.*>]+)*$'
  remedy: "use a subject with no wildcard and no dot at its end, such as `JS.platform.API`"
http.address: { pattern: '^(([0-9]{1,3}\.){3}[0-9]{1,3}|[0-9a-fA-F]*:[0-9a-fA-F:.]+)$', remedy: "write an IP address with no port, such as `0.0.0.0`" }
ui.listen: &address { pattern: '^([0-9.]+|\[.+\]):[0-9]+$', remedy: "write it like `0.0.0.0:8443`" }
bridge.admission.listen: *address
functions.openstack-workers.api_server: { pattern: '^(https://)?([-.a-zA-Z0-9]+|\[[0-9a-fA-F:.]+\])(:[0-9]{0,5})?(/.*)?$', remedy: "write it as `host:port`" }
bridge.openstack.queue:
  pattern: '^wakeline[-.\w]{0,192}$'
  remedy: "use a plain name that begins with `wakeline`, so that it is no other reader's"
