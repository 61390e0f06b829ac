locals {
  functions            = var.function == null ? 0 : 1
  function_name        = "${var.name}-worker"
  function_queue_names = try(var.function.lanes, [])
  vpc                  = try(var.function.vpc, null)

  # The queues that trigger the function. A quarantined message runs alone, so that a crash identifies it.
  batch_size = merge([for name in local.function_queue_names : {
    (local.work_queue[name])             = var.function.batch_size
    "${local.work_queue[name]}-suspects" = 1
  }]...)
}

resource "aws_lambda_function" "worker" {
  count = local.functions

  function_name    = local.function_name
  role             = aws_iam_role.function[0].arn
  filename         = var.function.package
  source_code_hash = filebase64sha256(var.function.package)
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.function.architecture]
  timeout          = var.function.timeout
  memory_size      = var.function.memory
  tags             = var.tags

  environment {
    variables = merge({ SQLSTAMP_CONFIG = "/var/task/sqlstamp.toml", SQLSTAMP_LOG_FORMAT = "json" }, var.environment)
  }

  dynamic "vpc_config" {
    for_each = local.vpc[*]
    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  # Lambda checks the role's permissions when the function and its triggers are created.
  depends_on = [aws_iam_role_policy.function, aws_iam_role_policy_attachment.queues]
}

resource "aws_lambda_event_source_mapping" "this" {
  for_each = local.batch_size

  event_source_arn = aws_sqs_queue.this[each.key].arn
  function_name    = aws_lambda_function.worker[0].arn
  batch_size       = each.value
  # Without this, Lambda would delete the messages that the function reports as failed for a retry.
  function_response_types = ["ReportBatchItemFailures"]

  scaling_config {
    # Lambda takes no fewer than 2.
    maximum_concurrency = endswith(each.key, "-suspects") ? 2 : var.function.max_instances
  }
}

resource "aws_cloudwatch_log_group" "function" {
  count = local.functions

  name              = "/aws/lambda/${local.function_name}"
  retention_in_days = var.function.log_retention_days
  tags              = var.tags
}

resource "aws_iam_role" "function" {
  count = local.functions

  name_prefix = "${var.name}-fn-"
  tags        = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy_attachment" "queues" {
  count = local.functions

  role       = aws_iam_role.function[0].name
  policy_arn = aws_iam_policy.this["worker"].arn
}

resource "aws_iam_role_policy" "function" {
  count = local.functions

  name   = "logs-and-network"
  role   = aws_iam_role.function[0].name
  policy = data.aws_iam_policy_document.function[0].json
}

data "aws_iam_policy_document" "function" {
  count = local.functions

  statement {
    actions   = ["logs:CreateLogStream", "logs:PutLogEvents"]
    resources = ["${aws_cloudwatch_log_group.function[0].arn}:*"]
  }

  # Lambda needs these, on every resource, to join a VPC.
  dynamic "statement" {
    for_each = local.vpc[*]
    content {
      actions = [
        "ec2:AssignPrivateIpAddresses",
        "ec2:CreateNetworkInterface",
        "ec2:DeleteNetworkInterface",
        "ec2:DescribeNetworkInterfaces",
        "ec2:DescribeSubnets",
        "ec2:UnassignPrivateIpAddresses",
      ]
      resources = ["*"]
    }
  }
}
