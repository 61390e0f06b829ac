variable "name" {
  description = "The `name` in sqlstamp.toml. It starts the name of every queue."
  type        = string
  default     = "sqlstamp"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{1,32}$", var.name))
    error_message = "Use 1 to 32 ASCII letters, digits, - and _."
  }
}

variable "lanes" {
  description = "Each `queue` that a task names. The default work queue always exists."
  type        = set(string)
  default     = []

  validation {
    condition = alltrue([
      for name in var.lanes : can(regex("^[A-Za-z0-9_-]{1,32}$", name)) && !endswith("-${name}", "-suspects")
    ])
    error_message = "Use 1 to 32 ASCII letters, digits, - and _, not ending in `suspects`."
  }
}

variable "function" {
  description = "The Lambda worker. Leave it out to get only queues and policies."
  type = object({
    # A zip file with the Linux binary, named `bootstrap`, and `sqlstamp.toml`.
    package      = string
    architecture = optional(string, "x86_64")
    # The work queues that it serves; the rest are left to long-lived workers.
    lanes      = optional(set(string), ["default"])
    timeout    = optional(number, 900)
    memory     = optional(number, 256)
    batch_size = optional(number, 10)
    # For each work queue. Every instance opens its own database connections.
    max_instances      = optional(number, 10)
    log_retention_days = optional(number, 30)
    vpc                = optional(object({ subnet_ids = set(string), security_group_ids = set(string) }))
  })
  default = null

  validation {
    condition     = try(var.function.batch_size >= 1 && var.function.batch_size <= 10, true)
    error_message = "batch_size is 1 to 10: a larger batch would make runs wait for it to fill."
  }
}

variable "environment" {
  description = "The function's environment: the variables that sqlstamp.toml refers to."
  type        = map(string)
  default     = {}
  sensitive   = true
}

variable "tags" {
  description = "Tags for everything that takes them."
  type        = map(string)
  default     = {}
}
