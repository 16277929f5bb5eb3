//! Health and reflection, which every service offers.

use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::harness::*;

fn services(cluster: &Cluster) -> [(Service, &'static str); 3] {
    [
        (cluster.admission(0), "rewake.v1.Admission"),
        (cluster.runner(0), "rewake.v1.Runner"),
        (cluster.recovery(0), "rewake.v1.Recovery"),
    ]
}

#[tokio::test]
async fn each_service_reports_its_own_health() {
    let cluster = Cluster::builder().start().await;
    for (service, name) in services(&cluster) {
        let check = async |name: &str| {
            let request = HealthCheckRequest { service: name.into() };
            let result = HealthClient::new(service.channel()).check(request).soon().await;
            result.map(|response| response.get_ref().status()).map_err(|status| status.code())
        };

        assert_eq!(check("").await, Ok(ServingStatus::Serving), "{name}");
        assert_eq!(check(name).await, Ok(ServingStatus::Serving), "{name}");
        assert_eq!(check("rewake.v1.Unknown").await, Err(Code::NotFound), "{name}");
    }
}

macro_rules! reflection_test {
    ($test:ident, $version:ident) => {
        #[tokio::test]
        async fn $test() {
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
            };

            let cluster = Cluster::builder().start().await;
            for (service, name) in services(&cluster) {
                let ask = async |question| {
                    let request =
                        ServerReflectionRequest { host: String::new(), message_request: Some(question) };
                    let mut client = ServerReflectionClient::new(service.channel());
                    let answers =
                        client.server_reflection_info(futures::stream::iter([request])).soon().await;
                    let answer = answers.unwrap().into_inner().message().soon().await.unwrap();
                    answer.unwrap().message_response.unwrap()
                };

                let answer = ask(MessageRequest::ListServices(String::new())).await;
                let MessageResponse::ListServicesResponse(list) = answer else { panic!("{answer:?}") };
                let listed: Vec<_> = list.service.iter().map(|service| service.name.as_str()).collect();
                let ours: Vec<_> = listed.iter().filter(|name| name.starts_with("rewake.")).collect();
                assert_eq!(ours, [&name]);
                assert!(listed.contains(&"grpc.health.v1.Health"), "{listed:?}");
                for symbol in listed.into_iter().chain(["rewake.v1.Event", "google.protobuf.Timestamp"]) {
                    let answer = ask(MessageRequest::FileContainingSymbol(symbol.into())).await;
                    let MessageResponse::FileDescriptorResponse(files) = answer else { panic!("{answer:?}") };
                    let short_name = symbol.rsplit('.').next().unwrap();
                    assert!(String::from_utf8_lossy(&files.file_descriptor_proto[0]).contains(short_name));
                }
            }
        }
    };
}

reflection_test!(each_service_describes_itself_through_reflection, v1);
reflection_test!(each_service_describes_itself_through_the_older_reflection, v1alpha);
