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

// report is the usage object of all three vendors, whose names do not clash.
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
}

type cacheDetails struct {
	Read  count `json:"cached_tokens"`
	Write count `json:"cache_write_tokens"`
}

func (r *report) usage() usage {
	prompt := max(r.Prompt, r.Input, r.GeminiPrompt+r.GeminiTools)
	read := min(prompt, max(r.PromptDetails.Read, r.InputDetails.Read, r.GeminiCached))
	write := min(prompt-read, max(r.PromptDetails.Write, r.InputDetails.Write))
	hour := min(r.CacheKinds.Hour, r.CacheWrite)
	u := usage{
		input:          int64(prompt - read - write),
		cacheRead:      int64(max(read, r.CacheRead)),
		cacheWrite:     int64(max(write, r.CacheWrite-hour)),
		cacheWriteHour: int64(hour),
		output:         int64(max(r.Completion, r.Output, r.GeminiCandidates+r.GeminiThoughts)),
	}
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
