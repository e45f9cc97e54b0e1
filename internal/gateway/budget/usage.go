package budget

import json "encoding/json/v2"

// usage is the tokens of one call. The kinds do not overlap.
type usage struct {
	input, output                         int64
	cacheRead, cacheWrite, cacheWriteHour int64
	searches                              int64
}

func (u usage) prompt() int64 { return u.input + u.cacheRead + u.cacheWrite + u.cacheWriteHour }

// count is a number of tokens, kept within reason whatever a server sends.
type count int64

func (c *count) UnmarshalJSON(data []byte) error {
	var n float64
	if err := json.Unmarshal(data, &n); err != nil {
		return err
	}
	// The reports of one stream are running totals, and may leave fields out or zero.
	*c = max(*c, count(min(n, 1<<40)))
	return nil
}

// report is the usage object of all the vendors, whose names do not clash.
// Decoding the reports of a stream into one value leaves the totals.
type report struct {
	// OpenAI's chat API. The prompt includes cached tokens.
	Prompt        count        `json:"prompt_tokens"`
	Completion    count        `json:"completion_tokens"`
	PromptDetails cacheDetails `json:"prompt_tokens_details"`
	Total         count        `json:"total_tokens"`

	// OpenAI's responses API, whose input includes cached tokens, and
	// Anthropic's, whose input does not.
	Input        count        `json:"input_tokens"`
	Output       count        `json:"output_tokens"`
	InputDetails cacheDetails `json:"input_tokens_details"`
	CacheRead    count        `json:"cache_read_input_tokens"`
	CacheWrite   count        `json:"cache_creation_input_tokens"`
	CacheKinds   struct {
		Hour count `json:"ephemeral_1h_input_tokens"`
	} `json:"cache_creation"`
	ServerTools struct {
		Searches count `json:"web_search_requests"`
	} `json:"server_tool_use"`
	Speed string `json:"speed"`
	// Iterations lists every pass of a call, some of which the totals leave out.
	Iterations []report `json:"iterations"`

	// Gemini. The prompt includes cached tokens; candidates exclude thoughts.
	GeminiPrompt     count `json:"promptTokenCount"`
	GeminiCached     count `json:"cachedContentTokenCount"`
	GeminiTools      count `json:"toolUsePromptTokenCount"`
	GeminiCandidates count `json:"candidatesTokenCount"`
	GeminiThoughts   count `json:"thoughtsTokenCount"`
	GeminiTotal      count `json:"totalTokenCount"`

	// Gemini's Interactions API, which counts in the same way.
	StepsInput    count `json:"total_input_tokens"`
	StepsCached   count `json:"total_cached_tokens"`
	StepsTools    count `json:"total_tool_use_tokens"`
	StepsOutput   count `json:"total_output_tokens"`
	StepsThoughts count `json:"total_thought_tokens"`

	// Bedrock's Converse, and the metrics of its InvokeModel. Neither's input includes cached tokens.
	ConverseInput      count `json:"inputTokens"`
	ConverseOutput     count `json:"outputTokens"`
	ConverseCacheRead  count `json:"cacheReadInputTokens"`
	ConverseCacheWrite count `json:"cacheWriteInputTokens"`
	ConverseCacheKinds []struct {
		TTL    string `json:"ttl"`
		Tokens count  `json:"inputTokens"`
	} `json:"cacheDetails"`
	MetricsInput      count `json:"inputTokenCount"`
	MetricsOutput     count `json:"outputTokenCount"`
	MetricsCacheRead  count `json:"cacheReadInputTokenCount"`
	MetricsCacheWrite count `json:"cacheWriteInputTokenCount"`

	// OpenRouter says what it billed. With the user's own key for a vendor,
	// that is only its fee.
	Cost        money `json:"cost"`
	OwnKey      *bool `json:"is_byok"`
	CostDetails struct {
		Vendor money `json:"upstream_inference_cost"`
	} `json:"cost_details"`
}

// money is a number of dollars. Other servers put other things under the same
// names, which must not spoil the rest of a report.
type money struct {
	usd   float64
	given bool
}

func (m *money) UnmarshalJSON(data []byte) error {
	var usd *float64
	if json.Unmarshal(data, &usd) == nil && usd != nil && *usd >= 0 {
		*m = money{*usd, true}
	}
	return nil
}

// billed returns the cost that OpenRouter states. Another server's "cost" could
// be in any unit, or zero for a model that it does not know.
func (r *report) billed(host string) (usd float64, stated bool) {
	if r.OwnKey != nil && *r.OwnKey {
		return r.Cost.usd + r.CostDetails.Vendor.usd, r.CostDetails.Vendor.given
	}
	return r.Cost.usd, r.Cost.given && (r.OwnKey != nil || host == "openrouter.ai")
}

// running reports whether the vendor sends such a report all through a stream.
func (r *report) running() bool { return r.GeminiPrompt > 0 || r.StepsInput > 0 }

type cacheDetails struct {
	Read  count `json:"cached_tokens"`
	Write count `json:"cache_write_tokens"`
}

func (r *report) usage() usage {
	prompt := max(r.Prompt, r.Input, r.GeminiPrompt+r.GeminiTools, r.StepsInput+r.StepsTools, r.ConverseInput, r.MetricsInput)
	read := min(prompt, max(r.PromptDetails.Read, r.InputDetails.Read, r.GeminiCached, r.StepsCached))
	write := min(prompt-read, max(r.PromptDetails.Write, r.InputDetails.Write))
	written, hour := max(r.CacheWrite, r.ConverseCacheWrite, r.MetricsCacheWrite), r.CacheKinds.Hour
	for _, kind := range r.ConverseCacheKinds {
		if kind.TTL == "1h" {
			hour = kind.Tokens
		}
	}
	hour = min(hour, written)
	u := usage{
		input:          int64(prompt - read - write),
		cacheRead:      int64(max(read, r.CacheRead, r.ConverseCacheRead, r.MetricsCacheRead)),
		cacheWrite:     int64(max(write, written-hour)),
		cacheWriteHour: int64(hour),
		output:         int64(max(r.Completion, r.Output, r.GeminiCandidates+r.GeminiThoughts, r.StepsOutput+r.StepsThoughts)),
	}
	u.output = max(u.output, int64(r.ConverseOutput), int64(r.MetricsOutput))
	// Some compatible servers count reasoning only in the total.
	u.output = max(u.output, int64(max(r.Total, r.GeminiTotal))-u.prompt())

	var passes usage
	for _, pass := range r.Iterations {
		p := pass.usage()
		passes.input += p.input
		passes.output += p.output
		passes.cacheRead += p.cacheRead
		passes.cacheWrite += p.cacheWrite
		passes.cacheWriteHour += p.cacheWriteHour
	}
	if passes.prompt()+passes.output > u.prompt()+u.output {
		u = passes
	}
	u.searches = int64(r.ServerTools.Searches)
	return u
}
