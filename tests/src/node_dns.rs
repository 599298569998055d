//! The DNS server for the Pods of a [`Node`].

use std::{collections::BTreeSet, net::Ipv4Addr};

use tokio::net::UdpSocket;
use wakeline_schemas::Object;

use crate::{Api, Node};

/// The address of a Service's name. Any other name is the NATS Pod's, which has the only headless Service.
async fn address_of(api: &Api, mut name: String) -> Option<Ipv4Addr> {
    let services = api.list("/api/v1/services").await;
    let mut seen = BTreeSet::new();
    loop {
        // Aliases can form a cycle, as while Knative sets a route up.
        if !seen.insert(name.clone()) {
            return None;
        }
        let is_named =
            |service: &&Object| name.split('.').take(2).eq([service.name(), service.namespace().unwrap_or_default()]);
        let target = |service: &Object| {
            service.text("/spec/externalName").or(service.text("/spec/clusterIP")).map(str::to_owned)
        };
        let Some(next) = services.iter().find(is_named).and_then(target) else { break };
        if let Ok(address) = next.parse() {
            return Some(address);
        }
        name = next;
    }
    let pods = api.list("/api/v1/pods?labelSelector=app.kubernetes.io/component=nats").await;
    pods.first()?.text("/status/podIP")?.parse().ok()
}

/// All the DNS that the Pods need.
pub(crate) async fn answer_names(api: Api) {
    let socket = UdpSocket::bind((Node::ADDRESS, 53)).await.expect("the port is free");
    let mut query = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut query).await {
        let Some(name_end) = query[12..length].iter().position(|byte| *byte == 0).map(|at| at + 13) else { continue };
        let starts = std::iter::successors(Some(12), |at| {
            Some(at + usize::from(query[*at]) + 1).filter(|next| *next < name_end - 1)
        });
        let labels = starts.map(|at| String::from_utf8_lossy(&query[at + 1..=at + usize::from(query[at])]));
        let name = Vec::from_iter(labels).join(".");
        let address = address_of(&api, name).await.filter(|_| query[name_end..name_end + 2] == [0, 1]);
        let mut answer =
            [&query[..2], &[0x81, 0x80, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0], &query[12..name_end + 4]]
                .concat();
        answer.extend(
            address
                .into_iter()
                .flat_map(|address| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4][..], &address.octets()].concat()),
        );
        socket.send_to(&answer, asker).await.ok();
    }
}
