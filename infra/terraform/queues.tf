locals {
  work_queue = {
    for name in setunion(var.lanes, ["default"], local.function_queue_names) :
    name => name == "default" ? "work" : "work-${name}"
  }
  worker_queues = flatten([for queue in local.work_queue : [queue, "${queue}-suspects"]])
  queues        = concat(local.worker_queues, ["cancels", "dead", "reports"])
}

# There is no redrive policy. Backoff raises a message's receive count too, so SQS cannot tell when a run has used up
# its attempts. The worker can, and sends the dead letter itself, with the cause.
resource "aws_sqs_queue" "this" {
  for_each = toset(local.queues)

  name                      = "${var.name}-${each.key}"
  message_retention_seconds = 14 * 24 * 3600 # the maximum
  max_message_size          = 1024 * 1024
  sqs_managed_sse_enabled   = true
  # AWS asks for six times the function's timeout. Long-lived workers set their own as they receive.
  visibility_timeout_seconds = contains(keys(local.batch_size), each.key) ? 6 * var.function.timeout : 60
  tags                       = var.tags
}
