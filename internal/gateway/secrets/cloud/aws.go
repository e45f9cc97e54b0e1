package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"github.com/aws/smithy-go/logging"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
)

func readSecret(ctx context.Context, id string) message.Answer {
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return message.Answer{Error: fmt.Sprintf("read the AWS configuration: %v", err)}
	}
	if name, err := arn.Parse(id); err == nil {
		settings.Region = name.Region
	}
	if settings.Region == "" {
		return message.Answer{Error: "no AWS region is set; export AWS_REGION, or give the secret's full ARN"}
	}
	out, err := secretsmanager.NewFromConfig(settings).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return message.Answer{Error: fmt.Sprintf("AWS Secrets Manager has no secret %s in %s", id, settings.Region), Absent: true}
	}
	if err != nil {
		return message.Answer{Error: fmt.Sprintf("read %s from AWS Secrets Manager: %v", id, err)}
	}
	if out.SecretString != nil {
		return message.Answer{Value: []byte(*out.SecretString)}
	}
	return message.Answer{Value: out.SecretBinary}
}

func awsLogin(ctx context.Context, profile string) message.Answer {
	// Unlike the aws command, the SDK leaves the address for all services out when it fetches credentials.
	for _, service := range []string{"STS", "SSO", "SSO_OIDC"} {
		if address, name := os.Getenv("AWS_ENDPOINT_URL"), "AWS_ENDPOINT_URL_"+service; address != "" && os.Getenv(name) == "" {
			_ = os.Setenv(name, address) // neither has a NUL
		}
	}
	settings, err := config.LoadDefaultConfig(ctx,
		config.WithLogger(logging.Nop{}), config.WithSharedConfigProfile(profile),
		// These two are the aws command's defaults. The SDK's are no region, and 15 minutes.
		config.WithDefaultRegion("us-east-1"),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) { o.Duration = cmp.Or(o.Duration, time.Hour) }),
		config.WithProcessCredentialOptions(func(o *processcreds.Options) { o.Timeout = loginPatience }))
	if _, needsCode := errors.AsType[config.AssumeRoleTokenProviderNotSetError](err); needsCode {
		return message.Answer{Error: "the AWS profile needs an MFA code; use one whose credential_process is " +
			"`aws configure export-credentials --profile NAME`"}
	}
	if err != nil {
		_, absent := errors.AsType[config.SharedConfigProfileNotExistError](err)
		return message.Answer{Error: fmt.Sprintf("read the AWS configuration: %v", err), Absent: absent}
	}
	keys, err := settings.Credentials.Retrieve(ctx)
	if err != nil {
		return explainAWS(err, settings.Credentials, cmp.Or(profile, os.Getenv("AWS_PROFILE"), "default"))
	}
	login := message.Login{Keys: message.Keys{ID: keys.AccessKeyID, Secret: keys.SecretAccessKey, Token: keys.SessionToken}}
	if login.Region = settings.Region; keys.CanExpire {
		login.Expires = keys.Expires
	}
	return message.Answer{Login: login}
}

func explainAWS(err error, provider aws.CredentialsProvider, profile string) message.Answer {
	// The machine's own role is where the SDK looks when it has found nothing else.
	if aws.IsCredentialsProvider(provider, (*ec2rolecreds.Provider)(nil)) {
		return message.Answer{Absent: true, Error: fmt.Sprintf("this host has no AWS credentials for the profile %s; "+
			"run `aws configure` or `aws sso login`, or export AWS_PROFILE", profile)}
	}
	text := err.Error()
	if before, _, quotes := strings.Cut(text, "parse failed of process output"); quotes { // which has the keys
		text = before + "its output is not the JSON that credential_process must print"
	}
	if strings.Contains(strings.ToUpper(text), "SSO") {
		text += fmt.Sprintf("; run `aws sso login --profile %s` on the host", profile)
	}
	return message.Answer{Error: "get AWS credentials: " + text}
}

func sign(ctx context.Context, s *message.Sign) message.Answer {
	// Opaque keeps the path's spelling. With no scheme, no port is dropped from the host.
	req := &http.Request{Method: s.Method, Host: s.Host, Header: s.Header, URL: &url.URL{Opaque: "//host" + s.Path, RawQuery: s.Query}}
	keys := aws.Credentials{AccessKeyID: s.Keys.ID, SecretAccessKey: s.Keys.Secret, SessionToken: s.Keys.Token}
	// Every service but S3 has the path escaped a second time.
	signer := v4.NewSigner(func(o *v4.SignerOptions) {
		o.DisableURIPathEscaping = s.Service == "s3" || strings.HasPrefix(s.Service, "s3-")
	})
	if err := signer.SignHTTP(ctx, keys, req, s.PayloadHash, s.Service, s.Region, s.Time); err != nil {
		return message.Answer{Error: fmt.Sprintf("sign a request: %v", err)}
	}
	return message.Answer{Header: req.Header}
}
