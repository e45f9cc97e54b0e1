package awshost

import "testing"

func TestParse(t *testing.T) {
	for name, want := range map[string]Host{
		"s3.amazonaws.com":                                    {"s3", ""},
		"my.bucket.s3.eu-west-1.amazonaws.com":                {"s3", "eu-west-1"},
		"sts.s3-us-gov-west-1.amazonaws.com":                  {"s3", "us-gov-west-1"},
		"b.s3-fips.dualstack.us-east-1.amazonaws.com":         {"s3", "us-east-1"},
		"b.s3-accelerate.dualstack.amazonaws.com":             {"s3", ""},
		"b.s3.cn-north-1.amazonaws.com.cn":                    {"s3", "cn-north-1"},
		"vpce-1.bedrock-runtime.us-west-2.vpce.amazonaws.com": {"bedrock", "us-west-2"},
		"api.ecr.us-east-1.api.aws":                           {"ecr", "us-east-1"},
		"123456789012.s3-control.us-east-1.amazonaws.com":     {"s3-control", "us-east-1"},
		"b.s3-website-us-east-1.amazonaws.com":                {"s3-website-us-east-1", ""},
		"s3.execute-api.us-east-1.amazonaws.com":              {"execute-api", "us-east-1"},
		"s3.us-east-1.elb.amazonaws.com":                      {"elb", ""},
		"ec2-11-0-0-7.us-west-2.compute.amazonaws.com":        {"compute", ""},
		"s3.vpce-svc-1.us-east-1.vpce.amazonaws.com":          {"vpce-svc-1", "us-east-1"},
		"g.gateway.bedrock-agentcore.us-east-1.amazonaws.com": {"bedrock-agentcore", "us-east-1"},
		"b--x-s3.s3express-use1-az4.us-east-1.amazonaws.com":  {"s3express-use1-az4", "us-east-1"},
	} {
		if got, isAWS := Parse(name); got != want || !isAWS {
			t.Errorf("%s is %+v", name, got)
		}
	}
	for _, name := range []string{"s3.amazonaws.com.example", "s3.notamazonaws.com", "minio.test"} {
		if _, isAWS := Parse(name); isAWS {
			t.Errorf("%s is taken for AWS's", name)
		}
	}
}
