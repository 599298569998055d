//! The DNS server for the Pods of a [`Node`].

use std::{collections::BTreeSet, net::Ipv4Addr};

use tokio::net::UdpSocket;
use wakeline_schemas::Object;

use crate::{Api, Node};

/// The addresses of `<service>.<namespace>`, or of `<pod>.<service>.<namespace>`.
async fn addresses_of(api: &Api, mut name: String) -> Option<Vec<Ipv4Addr>> {
    let services = api.list("/api/v1/services").await;
    let mut seen = BTreeSet::new();
    // Aliases can form a cycle, as while Knative sets a route up.
    while seen.insert(name.clone()) {
        let labels = Vec::from_iter(name.split('.'));
        let named = |at: usize| {
            services
                .iter()
                .find(|service| labels[at..].starts_with(&[service.name(), service.namespace().unwrap_or_default()]))
        };
        let Some(service) = named(0) else { return Some(pods_of(api, named(1)?, Some(labels[0])).await) };
        match service.text("/spec/externalName").or(service.text("/spec/clusterIP"))? {
            "None" => return Some(pods_of(api, service, None).await),
            target => match target.parse() {
                Ok(address) => return Some(vec![address]),
                Err(_) => name = target.to_owned(),
            },
        }
    }
    None
}

/// The addresses of a headless Service's Pods, or of the one with this name.
async fn pods_of(api: &Api, service: &Object, name: Option<&str>) -> Vec<Ipv4Addr> {
    let terms = service["spec"]["selector"].as_object().into_iter().flatten();
    let selector = Vec::from_iter(terms.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())));
    let namespace = service.namespace().unwrap_or_default();
    let pods = api.list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={}", selector.join(","))).await;
    let is_published = |pod: &&Object| {
        let is_ready = pod.items("/status/conditions").iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
        name.is_none_or(|name| name == pod.name()) && (is_ready || service["spec"]["publishNotReadyAddresses"] == true)
    };
    pods.iter().filter(is_published).filter_map(|pod| pod.text("/status/podIP")?.parse().ok()).collect()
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
        let found = addresses_of(&api, name).await.filter(|_| query[name_end..name_end + 2] == [0, 1]);
        let addresses = found.unwrap_or_default();
        let mut answer =
            [&query[..2], &[0x81, 0x80, 0, 1, 0, addresses.len() as u8, 0, 0, 0, 0], &query[12..name_end + 4]].concat();
        answer.extend(
            addresses
                .into_iter()
                .flat_map(|address| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4][..], &address.octets()].concat()),
        );
        socket.send_to(&answer, asker).await.ok();
    }
}
