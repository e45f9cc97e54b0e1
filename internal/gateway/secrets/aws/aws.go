// Package aws is the helper that reads one secret from AWS Secrets Manager. It runs on the
// host. The SDK takes credentials, profiles and proxies from its process's environment and
// from no other, so only a process of its own can give it the caller's.
package aws

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/aws/answer"

	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"github.com/aws/smithy-go/logging"
)

const patience = 30 * time.Second

// Main reads the secret that its argument names.
func Main() {
	unix.CloseOnExec(answer.FD) // a profile may name a program to run
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	result := read(ctx, os.Args[len(os.Args)-1])
	cancel()
	_ = json.NewEncoder(os.NewFile(answer.FD, "answer")).Encode(result) // the reader reports what it lacks
	os.Exit(0)
}

func read(ctx context.Context, id string) answer.Answer {
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return answer.Answer{Error: fmt.Sprintf("read the AWS configuration: %v", err)}
	}
	if name, err := arn.Parse(id); err == nil {
		settings.Region = name.Region
	}
	if settings.Region == "" {
		return answer.Answer{Error: "no AWS region is set; export AWS_REGION, or give the secret's full ARN"}
	}
	out, err := secretsmanager.NewFromConfig(settings).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return answer.Answer{Error: fmt.Sprintf("AWS Secrets Manager has no secret %s in %s", id, settings.Region), Absent: true}
	}
	if err != nil {
		return answer.Answer{Error: fmt.Sprintf("read %s from AWS Secrets Manager: %v", id, err)}
	}
	if out.SecretString != nil {
		return answer.Answer{Value: []byte(*out.SecretString)}
	}
	return answer.Answer{Value: out.SecretBinary}
}
