//go:build bench

package bench

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"postlude.dev/postlude/test/harness"
)

// histogram counts observations by the upper bound of their bucket.
type histogram map[time.Duration]int

// webhookCalls reads how long one webhook's calls have taken, on all replicas. Only the
// protobuf format has the native buckets, which are 9% wide where the others are tenfold.
func (c controller) webhookCalls(path string) histogram {
	format, calls := expfmt.NewFormat(expfmt.TypeProtoDelim), histogram{}
	for _, pod := range c.replicas {
		page, err := c.e.Clientset.CoreV1().RESTClient().Get().Namespace(harness.SystemNamespace).Resource("pods").
			Name(pod+":8080").SubResource("proxy").Suffix("metrics").SetHeader("Accept", string(format)).DoRaw(c.e.Ctx)
		c.e.Must(err)
		for decoder := expfmt.NewDecoder(bytes.NewReader(page), format); ; {
			var family dto.MetricFamily
			if err = decoder.Decode(&family); errors.Is(err, io.EOF) {
				break
			}
			c.e.Must(err)
			for _, metric := range family.GetMetric() {
				if family.GetName() == "controller_runtime_webhook_latency_seconds" && metric.GetLabel()[0].GetValue() == path {
					calls.add(metric.GetHistogram())
				}
			}
		}
	}
	return calls
}

func (h histogram) add(native *dto.Histogram) {
	deltas, index, count := native.GetPositiveDelta(), 0, 0
	for _, span := range native.GetPositiveSpan() {
		index += int(span.GetOffset())
		for range span.GetLength() {
			count += int(deltas[0])
			bound := math.Exp2(math.Ldexp(float64(index), -int(native.GetSchema())))
			h[time.Duration(bound*float64(time.Second))] += count
			deltas, index = deltas[1:], index+1
		}
	}
}

// since returns the observations that an earlier reading lacks, each rounded up to its bucket's bound.
func (h histogram) since(earlier histogram) (took []time.Duration) {
	for bound, count := range h {
		took = append(took, slices.Repeat([]time.Duration{bound}, count-earlier[bound])...)
	}
	return took
}
