import wgtensor as wg

RECORDS = []
NOT_OPS = [wg.checkpoint, wg.detect_anomaly, wg.kernel]
