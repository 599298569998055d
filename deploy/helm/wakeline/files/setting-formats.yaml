# How the types in setting-types.json and catalogue-params.yaml are written. No pattern may refuse a text that the programs take.
DnsLabel:
  pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'
  remedy: "a DNS label: use up to 63 lower-case letters, digits and inner `-`"
NamespacePattern:
  pattern: '^[*a-z0-9]([-*a-z0-9]{0,61}[*a-z0-9])?$'
  remedy: "a namespace: use up to 63 lower-case letters, digits and inner `-`, and `*` for any text"
Period:
  pattern: '^(?i)\s*(0|([0-9][0-9. ]*(nanos|millis|[nuµm]s(ec)?|s(ec(ond)?s?)?|m(in(ute)?s?)?|h((ou)?rs?)?|d(ays?)?|w((ee)?ks?)?|months?|y((ea)?rs?)?)\s*)+)\s*$'
  remedy: "a time: write a number with its unit, such as `30s`, `2h` or `7d`"
Rate:
  pattern: '^\s*\+?0*([1-9][0-9]{0,3}|10000)\s*/.*[a-zA-Z]\s*$'
  remedy: "a rate: write 1 to 10000 and a time, such as `20/10m`"
Size:
  pattern: '^(?i)\s*[0-9.]+\s*([kmgtpe]i?)?b?\s*$'
  remedy: "a size: write it like `512MiB` or `10GB`"
MaxBytes:
  pattern: '^(?i)\s*(unlimited|none|[0-9.]+\s*([kmgtpe]i?)?b?)\s*$'
  remedy: "a size: write it like `512MiB` or `10GB`, or `unlimited`"
BucketUrl:
  pattern: '^(?i)\s*((s3|gs|az)://[^/@:?\s]+(/[^?]*)?|file:(/|///+|//localhost/)[^/?][^?]*)\s*$'
  remedy: "a bucket's URL: write it like `s3://audit/wakeline`, `gs://…`, `az://…` or `file:///archive`. A login or an endpoint goes in the cloud's usual variables"
  # A wrong one may hold a login.
  isHidden: true
Compression:
  pattern: '^(?i)(s2|none|true|false)$'
  remedy: "a compression: use `s2` or `none`"
Preset:
  pattern: '^(?i)\s*audit\s*$'
  remedy: "a preset: the only one is `audit`"
ResourceName:
  pattern: '^(?i)\s*(\*\.)?[a-z0-9][-.a-z0-9]*\s*$'
  remedy: "a resource: write one like `pods`, `deployments.apps` or `*.apps`"
OrphaningKind:
  pattern: '^(?i)\s*(jobs?(\.(v1\.)?batch)?|rc|replicationcontrollers?)\s*$'
  remedy: "a kind that leaves Pods behind: use `jobs` or `replicationcontrollers`"
FieldPath:
  pattern: '^((/[^/]+)+|\s*[$.]*\]*[^]$\s./\\"''[][^./\\"''[]*(([.[]\]*[^]./\\"''[]|\[\])[^./\\"''[]*)*)$'
  remedy: "a path: write `spec.password`, or a JSON Pointer such as `/metadata/annotations/example.com~1key` where a key holds `.` or `/`"
HttpUrl:
  pattern: '^(?i)\s*https?:[/\\]*([^/?#]*@)?([^\s/?#:@<>[]+|\[[0-9a-f:.]+\])(:([0-5]?[0-9]{0,4}|6[0-5][0-9]{3}))?([/?#].*)?\s*$'
  remedy: "a URL: write it like `http://host:8080`"
  isHidden: true
Reach:
  pattern: '^(?i)(workload|pod)$'
  remedy: "a target: use `workload`, which restarts Pods, or `pod`"
LabelKey:
  pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[a-zA-Z0-9]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$'
  remedy: "a key: write an optional lower-case domain and `/`, then up to 63 letters, digits and inner `-`, `_` or `.`"
LabelValue:
  pattern: '^([a-zA-Z0-9]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?)?$'
  remedy: "a label's value: use up to 63 letters, digits and inner `-`, `_` or `.`"
TaintEffect:
  pattern: '^(?i)(NoSchedule|PreferNoSchedule|NoExecute)$'
  remedy: "an effect: use `NoSchedule`, `PreferNoSchedule` or `NoExecute`"
DnsName:
  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
  remedy: "a name: use lower-case letters, digits and inner `-` or `.`"
TimeToLive:
  pattern: '^\s*[0-9]+[smhdw]\s*$'
  remedy: "a time: write one number with s, m, h, d or w, such as `12h`"
