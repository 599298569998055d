//! A function with a mistake fails alone, says where and why, and removes nothing.

use serde_json::json;
use wakeline_lab::eventually;

use super::{Installation, config_map_for, on_config_maps};

const APPLY: &str = "ctx.apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: `${map.metadata.name}-out` }, data: map.data }, 'Mirrors it.');";

#[tokio::test]
async fn each_kind_of_mistake_is_named_in_the_condition_while_another_function_works_on() {
    let lab = Installation::new().await;
    let mut runner = lab.start("runner");
    let broken = lab.deploy("broken", &on_config_maps("broken", APPLY), &[]).await;
    lab.deploy("sound", &on_config_maps("sound", APPLY), &[]).await;
    config_map_for(&lab.rig, "broken", "b").await;
    let sound = config_map_for(&lab.rig, "sound", "s").await;
    let applied = lab.has("ConfigMap", "shop", "b-out", "/data/a", "1").await.unwrap();
    let many = "for (let n = 0; n < 2000; n++) ctx.patch(map, {}, 'Again.');";
    let huge = "ctx.patch(map, { data: { a: 'x'.repeat(3e6) } }, 'Large.');";
    let wide = "ctx.patch(map, { spec: { ['k'.repeat(5e5)]: { ...Array(5e4).fill(1) } } }, 'Wide.');";
    for (round, (body, reason, said)) in [
        ("if (map {", "Invalid", "broken.js:3: SyntaxError"),
        ("\nmap.spec.replicas;", "Failing", "broken.js:4: TypeError: cannot read property 'replicas' of undefined"),
        ("throw 'no';", "Failing", "broken.js: no"),
        ("for (;;) try { for (;;); } catch {}", "Failing", "it computed for over 1 s"),
        ("/(a+)+$/.test('a'.repeat(60) + 'b');", "Failing", "it computed for over 1 s"),
        ("const all = []; for (;;) all.push(new Uint8Array(1e6));", "Failing", "it needs over 48 MiB"),
        ("const deeper = () => 1 + deeper(); deeper();", "Failing", "broken.js:3: RangeError: Maximum call stack"),
        ("return new Promise(() => {});", "Failing", "awaits a promise that nothing settles"),
        ("return import('os');", "Failing", "imports nothing"),
        ("fetch('http://127.0.0.1:1');", "Failing", "broken.js:3: ReferenceError: fetch is not defined"),
        ("Math.random();", "Failing", "broken.js:3: Error: a decision must be the same each time"),
        ("ctx.requeueAt(30000);", "Failing", "broken.js:3: TypeError: ctx.requeueAt takes a time"),
        (many, "Failing", "broken.js:3: RangeError: a plan has 1,000 steps at most"),
        (huge, "Failing", "its plan is over the limit of 2 MiB"),
        (wide, "Failing", "the paths of the fields that its plan sets are over the limit"),
        ("for (let n = 0; ; n++) ctx.get('cm', `${n}`);", "Failing", "broken.js:3: one decision may read 1000 times"),
        (
            "try { ctx.get('secrets', 'a'); } catch {}",
            "Failing",
            "it reads secrets, which it does not declare: add it to `meta.reads`",
        ),
        (
            "ctx.delete(map, 'Goes.');",
            "Failing",
            "broken.js:3: it would delete ConfigMap shop/b, which it does not declare",
        ),
        ("ctx.patch(map, { data: { a: 1 } }, 'A number.');", "Failing", "ConfigMap.data of type string"),
    ]
    .into_iter()
    .enumerate()
    {
        // The last one's decision is sound, and so must go on applying.
        let body = if said.contains("ConfigMap.data") { format!("{body}{APPLY}") } else { body.to_owned() };
        lab.rig.api.patch(&broken, json!({"spec": {"source": on_config_maps("broken", &body)}})).await;
        eventually(&body, async || {
            Some(lab.becomes(&broken, reason).await).filter(|found| !found.contains(said)).map_or(Ok(()), Err)
        })
        .await;
        lab.rig.api.patch(&sound, json!({"data": {"a": round.to_string()}})).await;
        lab.has("ConfigMap", "shop", "s-out", "/data/a", round.to_string()).await;
    }
    assert!(lab.rig.cli(&["status"]).await.contains("shop.broken: Failing."));
    let warnings =
        lab.rig.api.list("/api/v1/namespaces/shop/events?fieldSelector=involvedObject.name=b,reason=Failed").await;
    assert!(
        warnings.iter().any(|event| event["type"] == "Warning" && event["message"].to_string().contains("broken.js:4"))
    );
    let bomb = format!("['aaaaaaaa']{}.size() > 0", ".map(a, a+a+a+a+a+a+a+a)".repeat(12));
    let source = on_config_maps("broken", APPLY).replace("selector: 'for=broken'", &format!("when: {bomb:?}"));
    lab.rig.api.patch(&broken, json!({"spec": {"source": source}})).await;
    assert!(lab.becomes(&broken, "Invalid").await.contains("In place of `when`"));
    lab.rig.api.patch(&broken, json!({"spec": {"source": on_config_maps("broken", APPLY)}})).await;
    lab.becomes(&broken, "Running").await;
    assert_eq!(lab.rig.api.get(&applied).await.unwrap().uid(), applied.uid());
    assert!(runner.is_running());

    let interpreter = runner.child_named("exe");
    assert!(std::fs::read_to_string(format!("/proc/{interpreter}/status")).unwrap().contains("Seccomp:\t2"));
    assert_eq!(std::fs::read(format!("/proc/{interpreter}/environ")).unwrap(), b"TZ=UTC0\0");
    // Those that the test's own parent left open are passed down to every process.
    let files = |process: &str| {
        let open = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap();
        Vec::from_iter(open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok()))
    };
    let inherited = files("self");
    let own =
        files(&interpreter.to_string()).into_iter().filter(|file| !inherited.contains(file) && file != "/dev/null");
    assert_eq!(Vec::from_iter(own.map(|file| file.to_string_lossy().starts_with("pipe:"))), [true, true]);
}

#[tokio::test]
async fn functions_that_fight_or_answer_each_other_for_ever_are_stopped_and_named() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    for name in ["left", "right"] {
        lab.deploy(
            name,
            &on_config_maps("both", &format!("ctx.patch(map, {{ data: {{ a: '{name}' }} }}, 'Mine.');")),
            &[],
        )
        .await;
    }
    let count = "ctx.patch(map, { data: { a: String(Number(map.data.a) + 1) } }, 'One more.');";
    lab.deploy("count", &on_config_maps("count", count), &[]).await;
    let echo = |from: &str| {
        format!(
            "export const meta = {{ subjects: ['custom.{from}.ball', 'k8s.core.configmap.*.serve.created'] }};
        export function handle(event, ctx) {{ ctx.emit('ball', {{}}); }}"
        )
    };
    let ping = lab.deploy("ping", &echo("pong"), &[]).await;
    lab.becomes(&lab.deploy("pong", &echo("ping"), &[]).await, "Running").await;
    lab.becomes(&ping, "Running").await;
    config_map_for(&lab.rig, "both", "contested").await;
    config_map_for(&lab.rig, "count", "counter").await;
    lab.rig.config_map("serve", "").await;

    let fight = &lab.rig.wait_for(1, "fn.lab.*.core.configmap.shop.contested.refused").await[0];
    let rival = if fight["data"]["function"] == "shop.left" { "wakeline-shop.right" } else { "wakeline-shop.left" };
    assert!(fight.reason().contains(rival), "{fight:?}");
    assert!(lab.reason("shop_count.core.configmap.shop.counter.refused").await.contains("without end"));
    lab.has("ConfigMap", "shop", "counter", "/data/a", "101").await;
    assert!(lab.becomes(&ping, "Failing").await.contains("without end: shop.ping, shop.pong"));
    lab.settle().await;
    assert_eq!(lab.rig.events("custom.lab.*.ball").await.len(), 16);

    let many = "export const meta = { subjects: ['custom.many.more', 'k8s.core.configmap.*.seed.created'] };
        export function handle(event, ctx) { for (let n = 0; n < 10; n++) ctx.emit('more', { n }); }";
    let many = lab.deploy("many", many, &[]).await;
    lab.becomes(&many, "Running").await;
    lab.rig.config_map("seed", "").await;
    assert!(lab.becomes(&many, "Failing").await.contains("without end: shop.many"));
    lab.settle().await;
    assert_eq!(lab.rig.events("custom.lab.*.more").await.len(), 10);
}

#[tokio::test]
async fn an_event_that_could_not_be_handled_stays_a_dead_letter_when_the_next_one_is() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    let source = "export const meta = { watch: 'cm', subjects: ['k8s.core.configmap.*.odd.*'] };
        export function reconcile() {}
        export function handle(event, ctx) { if (!ctx.previous) throw 'the first'; ctx.emit('seen'); }";
    let function = lab.deploy("picky", source, &[]).await;
    lab.becomes(&function, "Running").await;
    let odd = config_map_for(&lab.rig, "picky", "odd").await;
    lab.becomes(&function, "Failing").await;
    lab.rig.api.patch(&odd, json!({"data": {"a": "2"}})).await;
    lab.rig.wait_for(1, "custom.lab.*.seen").await;
    lab.settle().await;
    assert!(lab.rig.events("fn.lab.*.*.*.*.*.resolved").await.is_empty());
    assert!(lab.becomes(&function, "Failing").await.contains("the first"));
}

#[tokio::test]
async fn a_mended_function_gets_the_events_that_it_missed() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    let source = "export const meta = { subjects: ['k8s.core.configmap.*.*.created'] };\n\
                  export function handle(event, ctx) { ctx.emit('seen', { name: event.name }); }";
    // It keeps the bridge watching while the other is broken.
    let other = lab.deploy("other", source, &[]).await;
    let function = lab.deploy("mended", source, &[]).await;
    for each in [&other, &function] {
        lab.becomes(each, "Running").await;
    }
    lab.rig.config_map("before", "").await;
    lab.rig.wait_for(1, "custom.lab.shop_mended.seen").await;
    lab.rig.api.patch(&function, json!({"spec": {"source": "export const meta = {"}})).await;
    lab.becomes(&function, "Invalid").await;
    lab.rig.config_map("meanwhile", "").await;
    lab.rig.wait_for(2, "custom.lab.shop_other.seen").await;
    lab.rig.api.patch(&function, json!({"spec": {"source": source}})).await;
    lab.rig.wait_for(2, "custom.lab.shop_mended.seen").await;
    lab.settle().await;
    let seen = lab.rig.events("custom.lab.shop_mended.seen").await;
    assert_eq!(Vec::from_iter(seen.iter().map(|event| event["data"]["name"].clone())), ["before", "meanwhile"]);
}
