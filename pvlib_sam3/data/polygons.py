class PolygonFiles:
    def __init__(self, *a):
        pass


class PolygonLabels:
    pass
