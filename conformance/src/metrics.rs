//! What a server says about itself at `/metrics`.

use http::Method;

use crate::Api;

/// One reading of a server's metrics.
#[derive(Debug)]
pub struct Metrics(String);

impl Metrics {
    pub(crate) async fn read(api: &Api) -> Self {
        let answer = api.send(Method::GET, "/metrics", None).await;
        let (status, text) = answer.expect("read /metrics");
        assert_eq!(status, 200, "{text}");
        Self(text)
    }

    /// The sum of the samples with this name and all these labels, such as `resource="pods"`.
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        (self.0.lines())
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with(['{', ' ']))
            .filter(|rest| labels.iter().all(|label| rest.contains(label)))
            .filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok())
            .fold(0.0, |sum, value| sum + value)
    }
}
