//! The archiver, and one history over the bucket and the log.

use std::{fs, path::PathBuf};

use http::Method;
use serde_json::{Value, json};
use wakeline_lab::{Process, Rig, S3, S3Fault, eventually, free_port, http_get, installed, run, synthetic, until};

use crate::{BRIDGE, json_lines, notes, refused};

const ARCHIVER: &str = "wakeline-archiver";

fn archive_to(url: &str) -> String {
    format!("[archive]\nurl = '{url}'\nevery = '1s'\n")
}

/// The rig's bucket is this folder.
async fn with_folder(more: &str) -> (Rig, PathBuf, String) {
    let rig = Rig::new(1).await;
    let folder = rig.folder.join("bucket");
    let url = format!("file://{}", folder.display());
    fs::create_dir(&folder).unwrap();
    rig.configure(&(archive_to(&url) + more));
    rig.cli(&["init"]).await;
    (rig, folder, url)
}

async fn archive_status(rig: &Rig) -> Value {
    json_lines(&String::from_utf8(rig.try_cli(&["status", "-o", "json"]).await.stdout).unwrap())[0]["archive"].clone()
}

pub async fn all_is_archived(rig: &Rig) {
    eventually("all is archived", async || {
        let status = archive_status(rig).await;
        if status["backlog"]["events"] == 0 && status["warnings"] == json!([]) { Ok(()) } else { Err(status) }
    })
    .await;
}

async fn warning(rig: &Rig, text: &str) {
    eventually(text, async || {
        let warnings = archive_status(rig).await["warnings"].to_string();
        if warnings.contains(text) { Ok(()) } else { Err(warnings) }
    })
    .await;
}

async fn ids(rig: &Rig, query: &[&str]) -> Vec<String> {
    let events = json_lines(&rig.cli(&[query, &["-o", "json"]].concat()).await);
    events.iter().map(|event| event["id"].as_str().unwrap().to_owned()).collect()
}

fn numbers(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[tokio::test]
async fn each_event_reaches_s3_once_through_crashes_two_replicas_and_a_failing_bucket() {
    let (mut rig, s3) = tokio::join!(Rig::new(1), S3::start());
    rig.variables.extend(s3.variables());
    rig.configure(&archive_to(S3::URL));
    rig.cli(&["init"]).await;
    let mut stored = 0;
    let mut add = async |count: u64| {
        synthetic::fill(&rig.jetstream, stored..stored + count).await;
        stored += count;
        stored
    };

    s3.inject(S3Fault::WriteOnce);
    let mut replicas = Vec::from([rig.start(ARCHIVER)]);
    add(200).await;
    all_is_archived(&rig).await;
    // The first goes on after its lease has passed to the second.
    replicas[0].freeze();
    replicas.push(rig.start(ARCHIVER));
    add(200).await;
    all_is_archived(&rig).await;
    add(200).await;
    replicas[0].thaw();
    all_is_archived(&rig).await;
    assert_eq!(s3.take_traffic().faults, 0, "it tried to overwrite or delete");

    s3.inject(S3Fault::LostAnswers);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2 {
        add(300).await;
        s3.take_traffic();
        let mut requests = random.u64(5..30);
        until("it is in the middle of a round", async || {
            requests = requests.saturating_sub(s3.take_traffic().requests);
            requests == 0
        })
        .await;
        replicas.clear();
        replicas.extend([rig.start(ARCHIVER), rig.start(ARCHIVER)]);
    }
    for (fault, said) in [
        (S3Fault::Full, "XMinioStorageFull"),
        (S3Fault::Forbidden, "check the credentials"),
        (S3Fault::Down, "ServiceUnavailable"),
    ] {
        s3.inject(fault);
        add(50).await;
        warning(&rig, said).await;
    }
    assert!(notes(&rig, &["history", "cm/c-7", "-n", "team-7"]).await.contains("ServiceUnavailable"));
    // What a killed archiver had sent arrives after its successor has begun.
    s3.inject(S3Fault::Stalled);
    s3.take_traffic();
    replicas = Vec::from([rig.start(ARCHIVER)]);
    until("a request is held", async || s3.take_traffic().requests > 0).await;
    let total = add(50).await;
    assert!(notes(&rig, &["history", "cm/c-7", "-n", "team-7"]).await.contains("gives no answer"));
    s3.inject(S3Fault::None);
    all_is_archived(&rig).await;

    assert_eq!(ids(&rig, &["events", "--from", S3::URL]).await, numbers(0..total));
    assert_eq!(ids(&rig, &["events"]).await, numbers(0..total));
    assert!(rig.cli(&["verify", S3::URL]).await.contains("It is whole"));
    assert!(!replicas[0].output().contains(S3::SECRET));

    let mut stranger = rig.command("wakeline");
    let said = run(stranger.args(["verify", S3::URL]).env("AWS_SECRET_ACCESS_KEY", "MARKER-wrong")).unwrap_err();
    assert!(said.contains("check the credentials") && !said.contains("MARKER"), "{said}");
    let first = "events/0000/00/00000001.jsonl.zst";
    s3.request(Method::PUT, first, s3.request(Method::GET, first, "").await.slice(..100)).await;
    for query in [&["verify", S3::URL][..], &["history", "cm/c-7", "-n", "team-7", "--from", S3::URL]] {
        assert!(refused(&rig, query).await.contains(first));
    }
}

/// An archiver that has archived ten events, and has ten more to write when it stops.
async fn with_a_backlog_on_s3() -> (Rig, S3, Process) {
    let (mut rig, s3) = tokio::join!(Rig::new(1), S3::start());
    rig.variables.extend(s3.variables());
    rig.configure(&format!("[archive]\nurl = '{}'\n", S3::URL));
    rig.cli(&["init"]).await;
    synthetic::fill(&rig.jetstream, 0..10).await;
    let archiver = rig.start(ARCHIVER);
    all_is_archived(&rig).await;
    synthetic::fill(&rig.jetstream, 10..20).await;
    (rig, s3, archiver)
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_is_not_taken_for_another_archivers() {
    let (rig, s3, archiver) = with_a_backlog_on_s3().await;
    s3.inject(S3Fault::AllAnswersLost);
    assert!(archiver.terminate().await.success());
    assert!(s3.take_traffic().faults > 0);
    let status = archive_status(&rig).await;
    assert_eq!((&status["backlog"]["events"], &status["warnings"]), (&json!(0), &json!([])));
    assert_eq!(ids(&rig, &["events", "--from", S3::URL]).await, numbers(0..20));
}

#[tokio::test]
async fn an_archiver_that_stops_outlasts_a_short_outage_of_the_bucket() {
    let (rig, s3, archiver) = with_a_backlog_on_s3().await;
    s3.inject(S3Fault::Down);
    let (exit, ()) = tokio::join!(archiver.terminate(), async {
        warning(&rig, "ServiceUnavailable").await;
        s3.inject(S3Fault::None);
    });
    assert!(exit.success());
    assert_eq!(ids(&rig, &["events", "--from", S3::URL]).await, numbers(0..20));
}

#[tokio::test]
#[ignore = "needs the URL of a bucket in TEST_BUCKET, and its cloud's variables"]
async fn own_bucket_gets_each_event_once_from_two_archivers_and_outlives_the_log() {
    let url = format!("{}/{}", std::env::var("TEST_BUCKET").unwrap(), wakeline_lab::unique("test"));
    let mut rig = Rig::new(1).await;
    rig.configure(&archive_to(&url));
    rig.cli(&["init"]).await;
    let first = rig.start(ARCHIVER);
    synthetic::fill(&rig.jetstream, 0..900).await;
    all_is_archived(&rig).await;
    first.freeze();
    let second = rig.start(ARCHIVER);
    synthetic::fill(&rig.jetstream, 900..1800).await;
    all_is_archived(&rig).await;
    first.thaw();
    synthetic::fill(&rig.jetstream, 1800..2700).await;
    all_is_archived(&rig).await;
    drop([first, second]);
    assert_eq!(ids(&rig, &["events", "--from", &url]).await, numbers(0..2700));
    assert!(rig.cli(&["verify", &url]).await.contains("It is whole"));
    rig.nats.lose_disks().await;
    rig.cli(&["init"]).await;
    assert_eq!(ids(&rig, &["history", "cm/c-7", "-n", "team-7"]).await, ["7", "1007", "2007"]);
}

fn files_under(folder: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&folder) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![folder],
    }
}

#[tokio::test]
async fn a_damaged_file_is_named_and_never_shortens_an_answer() {
    let (mut rig, folder, url) = with_folder("").await;
    let archiver = rig.start(ARCHIVER);
    for round in 0..3 {
        synthetic::fill_with_versions(&rig.jetstream, "shop", 3, round..round + 1).await;
        synthetic::fill(&rig.jetstream, round * 10..round * 10 + 10).await;
        all_is_archived(&rig).await;
    }
    assert!(archiver.terminate().await.success());
    let newest = files_under(folder.join("events")).into_iter().max().unwrap();
    let aside = rig.folder.join("aside");
    fs::rename(folder.join("index"), &aside).unwrap();
    let content = fs::read(&newest).unwrap();
    fs::remove_file(&newest).unwrap();
    assert!(refused(&rig, &["verify", &url]).await.contains(newest.to_str().unwrap()));
    fs::write(&newest, content).unwrap();
    fs::rename(&aside, folder.join("index")).unwrap();
    let scan = format!(
        "select count(*) from read_ndjson('{}/events/**/*.zst') where type like '%.k8s.updated'",
        folder.display()
    );
    assert_eq!(run(installed("duckdb").args(["-csv", "-noheader", "-c", &scan])).unwrap().trim(), "7");
    rig.nats.lose_disks().await;
    rig.cli(&["init"]).await;

    let queries = [
        &["events", "-o", "json"][..],
        &["history", "cm/c-1", "-n", "shop"],
        &["at", "now", "-n", "shop", "-o", "yaml"],
    ];
    let answers = futures::future::join_all(queries.map(|query| rig.cli(query))).await;
    assert_eq!(answers[0].lines().count(), 39);
    let mut unneeded = Vec::new();
    for file in files_under(folder.clone()) {
        let name = file.strip_prefix(&folder).unwrap().to_str().unwrap();
        let whole = fs::read(&file).unwrap();
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 0x55;
        for damaged in [None, Some(&whole[..whole.len() / 2]), Some(&altered[..])] {
            damaged.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
            let verified = rig.try_cli(&["verify", &url]).await;
            if verified.status.success() {
                unneeded.push(name.to_owned());
            } else {
                assert!(String::from_utf8_lossy(&verified.stderr).contains(name), "{name}: {verified:?}");
            }
            for (query, answer) in queries.iter().zip(&answers) {
                let output = rig.try_cli(query).await;
                let is_named = !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(name);
                assert!(
                    is_named || (output.status.success() && output.stdout == answer.as_bytes()),
                    "{name} {query:?}: {output:?}"
                );
            }
        }
        fs::write(&file, whole).unwrap();
    }
    assert!(unneeded.iter().all(|name| name.starts_with("index/")), "{unneeded:?}");

    fs::remove_dir_all(folder.join("index")).unwrap();
    assert_eq!(rig.cli(queries[1]).await, answers[1]);
    let _archiver = rig.start(ARCHIVER);
    until("the index is built again", async || folder.join("index/0000/00/00000003.json.zst").exists()).await;
    assert_eq!(rig.cli(queries[1]).await, answers[1]);
    rig.cli(&["verify", &url]).await;
}

#[tokio::test]
async fn a_backlog_of_several_archives_answers_from_its_snapshot_as_the_log_did() {
    let (mut rig, folder, url) = with_folder("").await;
    let mut times = Vec::new();
    for part in [0..9_500, 9_500..19_500, 19_500..20_500] {
        synthetic::fill(&rig.jetstream, part).await;
        times.push(jiff::Timestamp::now().to_string());
        // The second archive makes up the events of a snapshot.
        if times.len() > 1 {
            let archiver = rig.start(ARCHIVER);
            all_is_archived(&rig).await;
            assert!(archiver.terminate().await.success());
        }
    }
    assert!(files_under(folder.join("index")).iter().any(|file| file.to_string_lossy().contains(".snapshot-")));
    let queries = [
        &["at", &times[1], "-n", "team-4", "-o", "json"][..],
        &["at", &times[2], "-n", "team-4", "-o", "json"],
        &["diff", &times[0], &times[2], "-n", "team-4", "-o", "json"],
        &["restore", "-n", "team-4", "--at", &times[1], "-o", "name"],
    ];
    rig.configure("");
    let from_the_log = futures::future::join_all(queries.map(|query| rig.cli(query))).await;
    assert!(from_the_log.iter().all(|answer| answer.lines().count() >= 10));
    rig.configure(&archive_to(&url));
    rig.nats.stop().await;
    assert_eq!(futures::future::join_all(queries.map(|query| rig.cli(query))).await, from_the_log);
    assert!(rig.cli(&["verify", &url]).await.contains("It is whole"));
}

#[tokio::test]
async fn an_archive_of_format_1_begins_the_series() {
    let (rig, folder, url) = with_folder("").await;
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/archive.zst");
    fs::copy(old, folder.join("wakeline-20261201T000000.000Z.jsonl.zst")).unwrap();
    synthetic::fill(&rig.jetstream, 0..5).await;
    assert!(notes(&rig, &["events"]).await.contains("holds no archive"));
    let [key, public] = crate::archives::key_pair(&rig, "ours");
    let _archiver = rig.spawn(rig.command(ARCHIVER).env("WAKELINE_ARCHIVE__KEY_FILE", key));
    all_is_archived(&rig).await;
    let earlier = ids(&rig, &["events", "--from", old]).await;
    let all = ids(&rig, &["events", "--all-clusters"]).await;
    assert!(all.starts_with(&earlier) && all.ends_with(&numbers(0..5)), "{all:?}");
    assert!(rig.cli(&["verify", &url]).await.contains("It is whole"));
    let said = refused(&rig, &["verify", &url, "--key", &public]).await;
    assert!(said.contains("00000001.jsonl.zst: it is not signed") && said.contains("has 1 problem"), "{said}");
    let manifests = rig.cli(&["restore", "deploy/web", "-n", "default", "--cascade"]).await;
    assert!(manifests.contains("kind: Deployment") && manifests.contains("kind: Ingress"), "{manifests}");
}

#[tokio::test]
async fn the_bucket_outlasts_the_log_by_its_own_retention_and_a_backlog_is_reported_in_time() {
    let (rig, folder, url) = with_folder("retention = '20s'\n[log]\nretention = '10s'\n[bridge]\nwatch = []").await;
    let port = free_port();
    let _bridge = rig.spawn(rig.command(BRIDGE).args(["--listen", &format!("127.0.0.1:{port}")]));
    synthetic::fill(&rig.jetstream, 0..10).await;
    warning(&rig, "is lost at 100%").await;
    let percent = || {
        let metrics = http_get(port, "/metrics")?.1;
        metrics.lines().find_map(|line| line.strip_prefix("wakeline_archive_backlog_percent ")?.parse::<u64>().ok())
    };
    until("the metric shows it", async || percent() >= Some(50)).await;
    let _archiver = rig.start(ARCHIVER);
    all_is_archived(&rig).await;
    until("the log has dropped them", async || rig.events("k8s.>").await.is_empty()).await;
    let history = ["history", "cm/c-7", "-n", "team-7"];
    assert_eq!(ids(&rig, &history).await, ["7"]);
    let mut next = 10;
    until("the first archive has expired", async || {
        synthetic::fill(&rig.jetstream, next..next + 1).await;
        next += 1;
        !folder.join("events/0000/00/00000001.jsonl.zst").exists()
    })
    .await;
    assert!(!ids(&rig, &["events"]).await.contains(&"7".to_owned()));
    assert!(notes(&rig, &["verify", &url]).await.contains("no longer kept"));
}
