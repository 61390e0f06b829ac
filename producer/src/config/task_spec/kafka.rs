//! Parses the keys of `kind = "kafka"`.

use shared::config::DatasourceType;

use super::content::{require_datasource_type, take_content, take_headers};
use super::context::ParseContext;
use crate::config::table_reader::TableReader;
use crate::model::KafkaBody;
use crate::template::Syntax;

pub fn parse_kafka_body(
    table: &mut TableReader,
    context: &ParseContext,
    datasource_type: Option<DatasourceType>,
) -> Option<KafkaBody> {
    require_datasource_type(table, datasource_type, DatasourceType::Kafka);
    if !table.contains("topic") || !table.contains("value") {
        table.add_error("a task of kind kafka needs `topic` and `value`");
    }
    let headers = take_headers(table, context);
    let topic = context.take_template(table, "topic", Syntax::Text);
    let key = context.take_template(table, "key", Syntax::Text);
    let value = take_content(table, context, "value", &headers);
    Some(KafkaBody { topic: topic?, key, value: value?, headers })
}
