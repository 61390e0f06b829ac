terraform {
  required_version = ">= 1.6"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.8" # Earlier versions reject a `max_message_size` above 256 KiB.
    }
  }
}
