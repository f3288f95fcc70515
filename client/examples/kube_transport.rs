//! Runs kinformer on kube-rs's HTTP stack, so that a kube-rs controller can adopt one informer and
//! keep its own configuration, credentials and middleware.
//!
//! ```sh
//! cargo run -p kinformer-client --example kube_transport
//! ```

use std::error::Error;

use bytes::Bytes;
use kinformer_client::{Body, Client, ListOptions, ResponseFuture, Transport};
use kinformer_watch::Resource;

struct KubeTransport(kube::Client);

impl Transport for KubeTransport {
    fn send(&self, request: http::Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            let response = self.0.send(request.map(kube::client::Body::from)).await?;
            Ok(response.map(Body::new))
        })
    }
}

/// The result goes wherever a `Client` does: into a reflector, an informer or a factory.
pub(crate) fn adopt(mut config: kube::Config) -> Result<Client, kube::Error> {
    // By default kube sends any request again after a 503 or a 504, though the first may have been
    // applied. A create by `generateName` would then make two objects.
    config.default_retry = false;
    // Add your own layers here, but none that retries.
    let kube = kube::client::ClientBuilder::try_from(config)?.build();
    let namespace = kube.default_namespace().to_owned();
    Ok(Client::with_transport(KubeTransport(kube)).with_default_namespace(&namespace))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = adopt(kube::Config::infer().await?)?;
    let pods = client
        .api::<k8s_openapi::api::core::v1::Pod>(Resource::new("v1", "pods"))
        .namespace(client.default_namespace());
    for pod in pods.list(&ListOptions::default()).await?.objects() {
        println!("{}", pod.key());
    }
    Ok(())
}
