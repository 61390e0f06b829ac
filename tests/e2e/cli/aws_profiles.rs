//! Profiles in AWS's config file.

use testkit::Child;

use crate::support::create_project;

const SSO_PROFILE: &str = "[profile work]\nsso_session = company\nsso_account_id = 111122223333\nsso_role_name = Worker\n\
    [sso-session company]\nsso_region = us-east-1\nsso_start_url = http://127.0.0.1/start\n";

/// Without a cached token the SDK sends no request, so this needs no mock of the SSO service.
#[test]
fn an_sso_profile_reads_the_token_cache_of_aws_sso_login() {
    let project = create_project("broker = 'sqs://'");
    project.write_file("aws-config", SSO_PROFILE);
    let mut command = project.build_command(&["dlq", "list"]);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    command.env("HOME", project.path()).env("AWS_CONFIG_FILE", "aws-config").env("AWS_PROFILE", "work");
    let error = Child::spawn(&mut command, b"").wait().assert_exit_code(1).stderr;
    assert!(error.contains("cached SSO token"), "{error}");
}
