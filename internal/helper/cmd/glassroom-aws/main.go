// Command glassroom-aws reads one secret from AWS Secrets Manager. It runs on the host.
package main

import "github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/aws"

// An init function has the main thread.
func init() { aws.Main() }

func main() {}
