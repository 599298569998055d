//! Publishes `padding` events, so that consumers skip nothing after NATS has lost the newest events.
//!
//! NATS gives the lost sequence numbers out again, and a consumer that is already past them would skip those events.
//! NATS moves only some consumers back, and the bridge may alter none, so it uses up those numbers itself.

use futures::{StreamExt, TryStreamExt};
use wakeline_bus::{
    log::{Log, Result},
    source_state::BRIDGE,
};
use wakeline_schemas::{Notice, Padding, Topic};

const AT_ONCE: usize = 256;

pub async fn pad(log: &Log, cluster: &str) -> Result<()> {
    let up_to = log.furthest_delivery(cluster).await?;
    let topic = Topic::system(cluster, BRIDGE, "");
    // Two notices of the same instant count as one, so a round can fall short.
    loop {
        let last = log.state().await?.last_sequence;
        if last >= up_to {
            return Ok(());
        }
        tracing::warn!("consumers are {} events ahead of the log, which has lost its end; padding it", up_to - last);
        // The bridge's latest notice says which cluster the name stands for.
        let uid = log.cluster_uid(cluster).await?;
        let padding =
            (last..up_to).map(|_| log.publish(log.notice(&topic, Notice::Padding, uid.as_deref(), Padding { up_to })));
        futures::stream::iter(padding).buffer_unordered(AT_ONCE).try_for_each(|_| std::future::ready(Ok(()))).await?;
    }
}
