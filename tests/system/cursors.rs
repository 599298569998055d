//! What a cursor guarantees beyond the ordered consumer of async-nats.

use async_nats::jetstream;
use wakeline_bus::log::{Log, LogError, Start};
use wakeline_lab::Nats;
use wakeline_settings::Settings;

async fn empty_log(nats: &Nats) -> (Log, jetstream::Context) {
    let settings = Settings::load(None, [], [("nats.url", nats.url())]).unwrap();
    let log = Log::connect(&settings, "test").await.unwrap();
    log.create_missing().await.unwrap();
    let jetstream = jetstream::new(log.client().clone());
    (log, jetstream)
}

async fn store(jetstream: &jetstream::Context) {
    jetstream.publish("wakeline.x", "".into()).await.unwrap().await.unwrap();
}

#[tokio::test]
async fn a_stream_that_was_made_anew_is_an_error() {
    let nats = Nats::start(1);
    let (log, jetstream) = empty_log(&nats).await;
    store(&jetstream).await;
    let mut cursor = log.cursor([">"], Start::First);
    cursor.next().await.unwrap();
    jetstream.delete_stream("WAKELINE").await.unwrap();
    log.create_missing().await.unwrap();
    store(&jetstream).await;
    store(&jetstream).await;
    assert!(matches!(cursor.next().await, Err(LogError::Replaced)));
}

#[tokio::test]
async fn the_last_of_each_subject_comes_however_large_the_messages_are() {
    let nats = Nats::start(1);
    let (log, jetstream) = empty_log(&nats).await;
    for number in 0..200 {
        let sent = jetstream.publish(format!("wakeline.large.{}", number % 100), vec![b'x'; 100_000].into());
        sent.await.unwrap().await.unwrap();
    }
    let mut cursor = log.cursor(["large.*"], Start::LastOfEach);
    let mut sequences = Vec::new();
    while let Some(message) = cursor.next_stored().await.unwrap() {
        sequences.push(message.sequence);
    }
    assert_eq!(sequences, (101..=200).collect::<Vec<_>>());
}
