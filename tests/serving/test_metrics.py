from nextgaze.serving.metrics import Metrics, pack_stages
from wire import metric


def test_a_reply_is_counted_though_a_scrape_came_while_its_batch_ran():
    metrics = Metrics()
    metrics.batch_sizes.append(1)
    metrics.text()
    metrics.stages_ms += pack_stages(1, 1, 1, 1, 1)
    assert metric(metrics.text().decode(), 'nextgaze_latency_seconds_count{stage="total"}') == 1
