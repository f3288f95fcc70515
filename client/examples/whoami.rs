//! Connects as kubectl would, and prints who the server takes us for.
//!
//! ```sh
//! cargo run -p kinformer-client --example whoami -- [KUBECONFIG [CONTEXT]]
//! ```

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use bytes::Bytes;
use http::Request;
use kinformer_client::{Client, Config};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match whoami().await {
        Ok(answer) => println!("{answer}"),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

async fn whoami() -> Result<Value, Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let (path, context) = (arguments.next(), arguments.next());
    let config = Config::from_kubeconfig(path.as_deref().map(Path::new), context.as_deref())?;
    let client = Client::new(config)?;

    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header("content-type", "application/json")
        .body(Bytes::from(review.to_string()))?;
    let body = client.send(request).await?.into_body();
    let review: Value = serde_json::from_slice(&body.read_to_end(1 << 20).await?)?;
    Ok(json!({"namespace": client.default_namespace(), "user": review["status"]["userInfo"]}))
}
