import wgtensor as wg

RECORDS = []
NOT_OPS = [wg.load, wg.save]
