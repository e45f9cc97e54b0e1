package secrets

import (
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

// askAWS reads ID or ID#KEY from Secrets Manager. It runs in the helper.
func askAWS(ctx context.Context, where string) (string, error) {
	id, key := cutField(where)
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return "", fmt.Errorf("read the AWS configuration: %w", err)
	}
	if name, err := arn.Parse(id); err == nil {
		settings.Region = name.Region
	}
	if settings.Region == "" {
		return "", errors.New("no AWS region is set; export AWS_REGION, or give the secret's full ARN")
	}
	out, err := secretsmanager.NewFromConfig(settings).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return "", absentError(fmt.Sprintf("AWS Secrets Manager has no secret %s in %s", id, settings.Region))
	}
	if err != nil {
		return "", fmt.Errorf("read %s from AWS Secrets Manager: %w", id, err)
	}
	value := string(out.SecretBinary)
	if out.SecretString != nil {
		value = *out.SecretString
	}
	if key == "" {
		return value, nil
	}
	var fields object
	if json.Unmarshal([]byte(value), &fields) != nil { // the parser's error would quote the value
		return "", fmt.Errorf("%s is not a JSON object; leave out #%s", id, key)
	}
	return fields.field(key)
}
