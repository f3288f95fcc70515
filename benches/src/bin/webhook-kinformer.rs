//! The pod mutator of `benches/webhook`: `webhook-kinformer PORT CERTIFICATE-FOLDER slim|whole`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kinformer_webhook::{BoxError, Certificates, Verdict, Webhooks};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LABEL: &str = "example.com/mirrored";
const MIRROR: &str = "mirror.example.com/";

#[derive(Deserialize, Serialize)]
struct Slim {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize, Serialize)]
struct Metadata {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Deserialize, Serialize)]
struct Container {
    name: String,
    image: String,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [port, folder, form] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("this is for benches/webhook to run".into());
    };
    let hooks = match form.as_str() {
        "slim" => Webhooks::new().mutate("/mutate", async |pod: &mut Slim, _| {
            pod.metadata.labels.insert(LABEL.into(), "true".into());
            pod.spec
                .containers
                .iter_mut()
                .for_each(|c| c.image.insert_str(0, MIRROR));
            Ok(Verdict::allow())
        }),
        _ => Webhooks::new().mutate("/mutate", async |pod: &mut Pod, _| {
            pod.metadata
                .labels
                .get_or_insert_default()
                .insert(LABEL.into(), "true".into());
            let containers = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
            containers.for_each(|c| c.image.get_or_insert_default().insert_str(0, MIRROR));
            Ok(Verdict::allow())
        }),
    };
    let listener = TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    hooks
        .serve(
            listener,
            Certificates::in_folder(folder),
            std::future::pending(),
        )
        .await
}
