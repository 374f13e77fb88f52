//! The gRPC port. Flight SQL's commands are decoded here rather than by `FlightSqlService`, which would take a plain-SQL
//! ticket for a broken one.

mod cancel;
mod columns;
mod decode;
mod exchange;
mod ingest;
mod metadata;
mod sql;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tieout_core::unknown_name;
use tieout_ledger::records::BackfillState;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status, Streaming};

use self::decode::decode;
use crate::access::{self, Caller, Right};
use crate::port::Port;
use crate::query::Rows;
use crate::service::Service;
use crate::{Error, Result};

pub const SERVICE_NAME: &str = <FlightServiceServer<Flight> as tonic::server::NamedService>::NAME;
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Of `DoPut` and `DoExchange`, from all senders.
const MAX_STREAMS: usize = 4_096;
/// HTTP/2 makes a call past this wait in silence, so it is above the limit that is told.
const MAX_CALLS_PER_CONNECTION: u32 = 2 * MAX_STREAMS as u32;

const ACTIONS: [(&str, &str); 20] = [
    ("status", "Each check's windows, the open incidents and the disk use"),
    ("recheck", "Run one window now, perhaps under another rule version"),
    ("recheck_range", "Run each window of a range again, perhaps under another rule version"),
    ("backfill", "Run a past range"),
    ("cancel_backfill", "Stop a backfill"),
    ("resume_backfill", "Go on with a cancelled backfill"),
    ("ack", "Acknowledge an incident"),
    ("forget", "Forget a source partition that is gone"),
    ("gate", "Ask whether a range is safe to read, and get each window's data version"),
    ("ask_gate", "The same, with a refusal as an answer that lists its windows"),
    ("accept", "Accept or approve exact differences"),
    ("revoke", "End an acceptance"),
    ("pause", "Pause a check for planned work"),
    ("resume", "End a pause"),
    ("freeze", "Close a period, or reopen it"),
    ("repair", "Plan the repair of the keys that differ, and perhaps send it"),
    ("report", "A period's report, for an auditor"),
    ("test_alerts", "Send a test message to each receiver"),
    ("replay", "Compare a run's data versions again"),
    ("verify_audit", "Check that history has not been altered"),
];

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;
type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Flight {
    service: Arc<Service>,
    streams: Arc<Semaphore>,
}

pub async fn serve(service: Arc<Service>, port: Port) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<FlightServiceServer<Flight>>().await;
    let flight = Flight { service, streams: Arc::new(Semaphore::new(MAX_STREAMS)) };
    tonic::transport::Server::builder()
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .max_frame_size(1 << 20)
        .http2_keepalive_interval(Some(Duration::from_secs(60)))
        .add_service(health)
        .add_service(FlightServiceServer::new(flight).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve_with_incoming(port.into_connections())
        .await
        .map_err(|error| Error::Unavailable(format!("the Flight port failed: {error}")))
}

/// Lets a stream's batches in. It can stay open for weeks, so its token is looked up again for each.
struct Sender {
    service: Arc<Service>,
    headers: http::HeaderMap,
    _slot: OwnedSemaphorePermit,
}

impl Sender {
    fn check(&self) -> Result<()> {
        Caller::identify(&self.service.config().access, &self.headers)?.need(Right::Ingest, "sending rows")
    }

    fn admit(self, batches: Batches) -> Result<Batches> {
        self.check()?;
        Ok(batches.map(move |batch| self.check().and(batch)).boxed())
    }
}

fn one<T: Send + 'static>(reply: T) -> Reply<Replies<T>> {
    Ok(Response::new(stream::iter([Ok(reply)]).boxed()))
}

fn encode(rows: Rows) -> Reply<Replies<FlightData>> {
    let batches = rows.batches.map_err(|error| FlightError::from(Status::from(error)));
    Ok(Response::new(
        FlightDataEncoderBuilder::new().with_schema(rows.schema).build(batches).map_err(Status::from).boxed(),
    ))
}

fn path(descriptor: &FlightDescriptor, known: &[&'static str]) -> Result<&'static str> {
    let path = descriptor.path.join("/");
    known
        .iter()
        .copied()
        .find(|name| *name == path)
        .ok_or_else(|| Error::Invalid(unknown_name("path", &path, known.iter().copied())))
}

/// After an error nothing more is read, so no later batch is acknowledged past one that was not.
fn until_error<T: Send + 'static>(
    replies: impl futures::Stream<Item = Result<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let next =
        async |mut replies: BoxStream<'static, Result<T>>| Ok(replies.try_next().await?.map(|reply| (reply, replies)));
    stream::try_unfold(replies.boxed(), next).boxed()
}

impl Flight {
    fn caller<T>(&self, request: &Request<T>) -> Result<Caller> {
        self.service.check_leading()?;
        Caller::identify(&self.service.config().access, request.metadata().as_ref())
    }

    fn sender(&self, headers: http::HeaderMap) -> Result<Sender> {
        self.service.check_leading()?;
        let full = |_| Error::Exhausted(format!("{MAX_STREAMS} streams are open, which is the most that there may be"));
        let slot = self.streams.clone().try_acquire_owned().map_err(full)?;
        Ok(Sender { service: self.service.clone(), headers, _slot: slot })
    }

    async fn info(&self, request: Request<FlightDescriptor>) -> Result<FlightInfo> {
        sql::info(&self.service, &self.caller(&request)?, request.into_inner()).await
    }

    async fn act(&self, action: &Action, caller: &Caller) -> Result<Vec<u8>> {
        fn body<T: Message + Default>(action: &Action) -> Result<T> {
            T::decode(action.body.clone())
                .map_err(|error| Error::Invalid(format!("the body of `{}` is not its request: {error}", action.r#type)))
        }
        let service = &self.service;
        Ok(match action.r#type.as_str() {
            "status" => service.status(caller, body(action)?).await?.encode_to_vec(),
            "recheck" => service.recheck(caller, body(action)?).await?.encode_to_vec(),
            "recheck_range" => service.recheck_range(caller, body(action)?).await?.encode_to_vec(),
            "backfill" => service.backfill(caller, body(action)?).await?.encode_to_vec(),
            "cancel_backfill" => {
                service.set_backfill(caller, body(action)?, BackfillState::Cancelled).await?.encode_to_vec()
            }
            "resume_backfill" => {
                service.set_backfill(caller, body(action)?, BackfillState::Running).await?.encode_to_vec()
            }
            "ack" => service.ack(caller, body(action)?).await?.encode_to_vec(),
            "forget" => service.forget(caller, body(action)?).await?.encode_to_vec(),
            "gate" => service.gate(caller, body(action)?).await?.encode_to_vec(),
            "ask_gate" => service.answer_gate(caller, body(action)?).await?.encode_to_vec(),
            "accept" => service.accept(caller, body(action)?).await?.encode_to_vec(),
            "revoke" => service.revoke(caller, body(action)?).await?.encode_to_vec(),
            "pause" => service.pause(caller, body(action)?).await?.encode_to_vec(),
            "resume" => service.resume(caller, body(action)?).await?.encode_to_vec(),
            "freeze" => service.freeze(caller, body(action)?).await?.encode_to_vec(),
            "repair" => service.repair(caller, body(action)?).await?.encode_to_vec(),
            "report" => service.report(caller, body(action)?).await?.encode_to_vec(),
            "test_alerts" => service.test_alerts(caller, body(action)?).await?.encode_to_vec(),
            "replay" => service.replay(caller, body(action)?).await?.encode_to_vec(),
            "verify_audit" => service.verify_audit(caller, body(action)?).await?.encode_to_vec(),
            "CreatePreparedStatement" => sql::prepare(service, caller, &action.body).await?,
            // A prepared statement is all in its handle, and a session holds nothing.
            "ClosePreparedStatement" | "SetSessionOptions" | "GetSessionOptions" => Vec::new(),
            "CloseSession" => sql::CLOSED.to_vec(),
            "CancelFlightInfo" => cancel::flight_info(service, caller, &action.body)?,
            "CancelQuery" => cancel::query(service, caller, &action.body)?,
            other => return Err(Error::Invalid(unknown_name("action", other, ACTIONS.map(|(name, _)| name)))),
        })
    }
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// A client that logs in with a password goes on with the token that this gives back.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        self.caller(&request)?;
        let mut response = one(HandshakeResponse::default())?;
        if let Some(token) = access::presented(request.metadata().as_ref()) {
            let bearer =
                format!("Bearer {token}").parse().map_err(|_| Error::Invalid("a token is ASCII text".into()))?;
            response.metadata_mut().insert("authorization", bearer);
        }
        Ok(response)
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Ok(Response::new(stream::iter(sql::list(&self.caller(&request)?)?).map(Ok).boxed()))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        Ok(Response::new(self.info(request).await?))
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Ok(Response::new(PollInfo::new().with_info(self.info(request).await?)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        Ok(Response::new(SchemaResult { schema: self.info(request).await?.schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let caller = self.caller(&request)?;
        let (id, command) = cancel::open(&request.get_ref().ticket);
        encode(cancel::unless_cancelled(&self.service, id, sql::get(&self.service, &caller, &command)).await?)
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let caller = self.caller(&request)?;
        let headers = request.metadata().as_ref().clone();
        let (descriptor, batches) = decode(request.into_inner()).await?;
        if !descriptor.cmd.is_empty() {
            caller.need(Right::Gate, "SQL")?;
            return one(PutResult { app_metadata: sql::bind(&descriptor.cmd, batches).await?.into() });
        }
        let batches = self.sender(headers)?.admit(batches)?;
        let path = path(&descriptor, &["failures", "closes", "progress"])?;
        let acks = until_error(ingest::put(self.service.clone(), path, batches));
        Ok(Response::new(acks.map_ok(|ack| PutResult { app_metadata: ack.encode_to_vec().into() }).err_into().boxed()))
    }

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        let sender = self.sender(request.metadata().as_ref().clone())?;
        sender.check()?;
        let (descriptor, batches) = decode(request.into_inner()).await?;
        path(&descriptor, &["reconcile"])?;
        let Rows { schema, batches } = exchange::reconcile(self.service.clone(), sender.admit(batches)?)?;
        encode(Rows { schema, batches: until_error(batches) })
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        one(arrow_flight::Result::new(self.act(request.get_ref(), &self.caller(&request)?).await?))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        self.caller(&request)?;
        let actions =
            ACTIONS.map(|(name, description)| Ok(ActionType { r#type: name.into(), description: description.into() }));
        Ok(Response::new(stream::iter(actions).boxed()))
    }
}
