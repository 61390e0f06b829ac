locals {
  # Each action covers its batch form too.
  actions = {
    look    = ["sqs:GetQueueAttributes", "sqs:GetQueueUrl"]
    send    = ["sqs:SendMessage"]
    consume = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:ReceiveMessage"]
  }

  # The actions of each role, by queue. No role may create, change or delete a queue.
  grants = {
    worker = {
      look    = local.queues
      send    = concat(local.worker_queues, ["dead", "reports"])
      consume = concat(local.worker_queues, ["cancels"])
    }
    # Also for the people who run `trigger`, `backfill`, `cancel` and `dlq`.
    scheduler = {
      look    = local.queues
      send    = concat(values(local.work_queue), ["cancels", "reports"])
      consume = ["cancels", "dead", "reports"]
    }
    publisher = {
      look = values(local.work_queue)
      send = values(local.work_queue)
    }
  }
}

resource "aws_iam_policy" "this" {
  for_each = local.grants

  name_prefix = "${var.name}-${each.key}-"
  description = "What a sqlstamp ${each.key} does with the ${var.name} queues"
  tags        = var.tags
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for verb, queues in each.value : {
      Sid      = title(verb)
      Effect   = "Allow"
      Action   = local.actions[verb]
      Resource = [for queue in queues : aws_sqs_queue.this[queue].arn]
    }]
  })
}
