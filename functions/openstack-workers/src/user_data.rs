//! A server's cloud-init user data. It is written as JSON, which YAML reads alike, so a user's text stays text.

use base64::{Engine, prelude::BASE64_STANDARD};
use wakeline_sdk::{prelude::*, settings::Secret};

use crate::{kubeadm_join::Discovery, pool::Pool, problem::Problem};

/// What Nova takes, before base64.
const LARGEST: usize = 49_149;
const FILE: &str = "/etc/kubernetes/wakeline-join.yaml";
/// Only the guest knows its id. cloud-init's own templates would also evaluate the user's text.
const SERVER_ID: &str = "@SERVER_ID@";

pub struct JoinParameters<'a> {
    pub pool: &'a Pool,
    pub name: &'a str,
    pub token: &'a Secret,
    pub discovery: &'a Discovery,
    pub cloud_controller: bool,
}

impl JoinParameters<'_> {
    /// In base64, as Nova wants it.
    pub fn user_data(&self) -> Result<Secret, Problem> {
        let text = self.pool.spec.user_data.as_deref().map_or_else(|| self.built_in(), |template| self.fill(template));
        if text.len() > LARGEST {
            let message = format!("The user data takes {} bytes, and Nova takes {LARGEST}.", text.len());
            return Err(Problem::invalid(message));
        }
        Ok(Secret::new(BASE64_STANDARD.encode(text)))
    }

    fn configuration(&self) -> String {
        let mut labels = self.pool.node_labels();
        // A kubelet does not start with most of these. The function sets them as the Node joins.
        let is_reserved = |key: &str| {
            key.split_once('/')
                .is_some_and(|(domain, _)| domain.ends_with("kubernetes.io") || domain.ends_with("k8s.io"))
        };
        labels.extend(self.pool.spec.labels.clone().into_iter().filter(|(key, _)| !is_reserved(key)));
        let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut arguments =
            vec![("provider-id", format!("openstack:///{SERVER_ID}")), ("node-labels", labels.join(","))];
        arguments.extend(self.cloud_controller.then(|| ("cloud-provider", "external".to_owned())));
        let arguments: Vec<Value> =
            arguments.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let Discovery { endpoint, ca_hashes } = self.discovery;
        let configuration = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": {"apiServerEndpoint": endpoint, "token": self.token.expose(), "caCertHashes": ca_hashes}},
            "nodeRegistration": {"name": self.name, "taints": self.pool.spec.taints, "kubeletExtraArgs": arguments},
        });
        format!("{configuration:#}\n")
    }

    fn keys(&self) -> Value {
        self.pool.spec.ssh_public_keys.iter().map(|key| key.trim()).collect()
    }

    fn built_in(&self) -> String {
        let join = format!(
            "sed -i \"s/{SERVER_ID}/$(cloud-init query instance_id)/\" {FILE} && kubeadm join --config {FILE} && rm {FILE}"
        );
        let mut document = json!({
            "write_files": [{"path": FILE, "permissions": "0600", "content": self.configuration()}],
            "runcmd": [["sh", "-c", join]],
        });
        if !self.pool.spec.ssh_public_keys.is_empty() {
            document["ssh_authorized_keys"] = self.keys();
        }
        format!("#cloud-config\n{document:#}\n")
    }

    /// In one pass, so that nothing that was filled in is read as a placeholder.
    fn fill(&self, template: &str) -> String {
        let values = [
            ("@NODE_NAME@", self.name.to_owned()),
            ("@API_SERVER@", self.discovery.endpoint.clone()),
            ("@CA_HASH@", self.discovery.ca_hashes[0].clone()),
            ("@TOKEN@", self.token.expose().to_owned()),
            ("@JOIN_CONFIGURATION@", BASE64_STANDARD.encode(self.configuration())),
            ("@SSH_PUBLIC_KEYS@", self.keys().to_string()),
        ];
        // An editor's byte order mark or line ends would hide `#cloud-config` or break `#!/bin/sh`.
        let template = template.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut text = String::new();
        let mut rest = template.as_str();
        while let Some(start) = rest.find('@').filter(|_| text.len() <= LARGEST) {
            let placeholder = values.iter().find(|(name, _)| rest[start..].starts_with(name));
            let (name, value) = placeholder.map_or(("@", "@"), |(name, value)| (name, value));
            text.extend([&rest[..start], value]);
            rest = &rest[start + name.len()..];
        }
        text + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(mut spec: Value) -> Result<String, Problem> {
        spec["replicas"] = json!(1);
        spec["server"] = json!({"image": "i", "flavor": "f"});
        let pool = Pool::new(json!({"metadata": {"name": "a", "uid": "u"}, "spec": spec}).into(), "c").unwrap();
        let discovery = Discovery { endpoint: "api:6443".into(), ca_hashes: vec!["sha256:00".into()] };
        let token = Secret::new("abcdef.secret".to_owned());
        let joining =
            JoinParameters { pool: &pool, name: "a-1", token: &token, discovery: &discovery, cloud_controller: false };
        Ok(String::from_utf8(BASE64_STANDARD.decode(joining.user_data()?.expose()).unwrap()).unwrap())
    }

    #[test]
    fn a_keys_comment_stays_text_and_reserved_labels_stay_off_the_kubelet() {
        let key = "ssh-ed25519 AAAA \"], runcmd: [reboot] # {{ 1 }} $(id) @TOKEN@";
        let text = render(json!({"sshPublicKeys": [key], "labels": {"a": "b", "node-role.kubernetes.io/worker": ""}}))
            .unwrap();
        let document: Value = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(
            (&document["ssh_authorized_keys"], document["runcmd"].as_array().unwrap().len()),
            (&json!([key]), 1)
        );
        assert!(text.contains("a=b,") && !text.contains("node-role"));
    }

    #[test]
    fn a_template_is_filled_once_and_has_a_limit() {
        let template = "\u{feff}#!/bin/sh\r\njoin me@x @API_SERVER@ @TOKEN@ @SSH_PUBLIC_KEYS@";
        let text = render(json!({"userData": template, "sshPublicKeys": ["@TOKEN@"]})).unwrap();
        assert_eq!(text, "#!/bin/sh\njoin me@x api:6443 abcdef.secret [\"@TOKEN@\"]");
        assert!(
            render(json!({"userData": "@JOIN_CONFIGURATION@".repeat(50_000)})).unwrap_err().message.contains("49149")
        );
    }
}
